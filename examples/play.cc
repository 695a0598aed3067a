#include "examples/play.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "lode/audio/audio.h"
#include "lode/train/program.h"

namespace lode {

void Play(const Function& model, const PlayOptions& options) {
  Stream stream(model, {.max_block = options.block});
  const InterruptGuard interrupt;
  AudioReader in =
      OrExit(AudioReader::Open(options.input, {.sample_rate = options.sample_rate,
                                               .stop = [&] { return interrupt.requested(); }}));
  AudioWriter out = OrExit(AudioWriter::Open(options.output, options.sample_rate));
  std::chrono::duration<double> total{};
  std::chrono::duration<double> slowest{};
  size_t read = 0;
  size_t written = 0;
  auto block = in.Read(options.block);
  for (; block.ok() && !block->empty(); block = in.Read(options.block)) {
    const auto start = std::chrono::steady_clock::now();
    stream.Push<float>(*block);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    OrExit(out.Write(stream.output<float>()));
    total += taken;
    slowest = std::max(slowest, taken);
    read += block->size();
    written += stream.output<float>().size();
  }
  // Silence brings out the last samples. `Finish` would drop those beyond the last whole hop.
  stream.Push<float>(std::vector<float>(stream.latency()));
  OrExit(out.Write(stream.output<float>().subspan(0, read - written)));

  // What came through a pipe cannot be played again, so it is kept however the pipe ends. But part
  // of a file must not replace an old output, which may be that very file.
  const absl::Status end =
      interrupt.requested() ? absl::CancelledError("interrupted") : block.status();
  if (end.ok() || (in.live() && read > 0)) OrExit(out.Close());
  OrExit(end);
  const double per_sample = total.count() / static_cast<double>(std::max<size_t>(read, 1));
  std::cerr << absl::StrFormat(
      "%d samples at %d Hz: %.0f ns a sample; the slowest push took %.0f us\n", read,
      options.sample_rate, 1e9 * per_sample, 1e6 * slowest.count());
}

}  // namespace lode
