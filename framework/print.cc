// Prints tensors for people.
#include <ostream>
#include <string>

#include "lode/framework/access.h"
#include "lode/framework/tensor.h"

namespace lode {
namespace {

// Calls `print(i)` for the first and last few of [begin, end), with `separator` between them.
void PrintRun(std::ostream& out, int64_t begin, int64_t end, const std::string& separator,
              absl::FunctionRef<void(int64_t)> print) {
  constexpr int64_t kEdge = 5;
  out << '[';
  for (int64_t i = begin; i < end; ++i) {
    if (i == begin + kEdge && end - begin > 2 * kEdge) {
      out << separator << "...";
      i = end - kEdge;
    }
    if (i > begin) out << separator;
    print(i);
  }
  out << ']';
}

// Prints the items [begin, end) at `depth`: LoD levels come first, then rows, then further axes.
void PrintItems(std::ostream& out, const Tensor& tensor, int depth, int64_t begin, int64_t end) {
  const LoD lod = tensor.lod();
  const int axis = depth - lod.levels();
  const bool last = axis == tensor.rank() - 1;
  PrintRun(out, begin, end, last ? ", " : ",\n" + std::string(depth + 1, ' '), [&](int64_t i) {
    if (last) {
      internal::WithElement(tensor.dtype(), [&]<class T>() { out << tensor.data<T>()[i]; });
    } else if (axis < 0) {
      PrintItems(out, tensor, depth + 1, lod.Offsets(depth)[i], lod.Offsets(depth)[i + 1]);
    } else {
      PrintItems(out, tensor, depth + 1, i * tensor.dim(axis + 1), (i + 1) * tensor.dim(axis + 1));
    }
  });
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined tensor";
  const internal::TensorType& type = internal::Access::Type(tensor);
  if (internal::Access::IsSymbol(tensor)) {
    return out << type.dtype << " step tensor with rows of " << type.shape.Without(0);
  }
  out << type.dtype << ' ' << type.shape;
  if (internal::Access::StorageOf(tensor) == nullptr) return out << " that is being traced";
  if (type.lod.levels() > 0) out << " lengths " << type.lod;
  if (tensor.rank() == 0) {
    internal::WithElement(type.dtype, [&]<class T>() { out << ' ' << tensor.Item<T>(); });
  } else {
    PrintItems(out << '\n', tensor, 0, 0, internal::ItemCount(type));
  }
  return out;
}

}  // namespace lode
