#include "lode/ops/sequence/grid.h"

namespace lode::internal {

GridOptions<2> GridOptionsOf(const Window2dOptions& options) {
  const auto& [causal, stride, dilation, groups, padding] = options;
  GridOptions<2> grid = {
      {.causal = causal, .dilation = dilation.time, .stride = stride.time, .groups = groups},
      {.dilation = dilation.height, .stride = stride.height, .padding = padding.height}};
  if (!causal || padding.time != 0) grid.time.padding = padding.time;
  return grid;
}

}  // namespace lode::internal
