#include "lode/serve/onnx/import/file.h"

#include <algorithm>
#include <climits>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "lode/data/internal/encoding.h"
#include "lode/data/internal/tensor_file.h"
#include "lode/framework/allowance.h"
#include "lode/serve/onnx/import/size.h"

namespace lode::internal::onnx_import {
namespace {

using Proto = onnx::TensorProto;

// Two bytes of a file can be a message of hundreds, so their memory counts too.
google::protobuf::ArenaOptions CountedArena() {
  google::protobuf::ArenaOptions options;
  options.block_alloc = [](size_t bytes) {
    Spend(bytes, "the number of messages");
    return ::operator new(bytes);
  };
  options.block_dealloc = [](void* block, size_t /*bytes*/) { ::operator delete(block); };
  return options;
}

const Encoding& EncodingFor(int64_t element) {
  static const std::map<int64_t, std::string_view> kNames = {
      {Proto::FLOAT, "F32"},     {Proto::DOUBLE, "F64"}, {Proto::FLOAT16, "F16"},
      {Proto::BFLOAT16, "BF16"}, {Proto::INT64, "I64"},  {Proto::INT32, "I32"},
      {Proto::INT16, "I16"},     {Proto::INT8, "I8"},    {Proto::UINT64, "U64"},
      {Proto::UINT32, "U32"},    {Proto::UINT16, "U16"}, {Proto::UINT8, "U8"},
      {Proto::BOOL, "BOOL"}};
  const auto name = kNames.find(element);
  Needs(name != kNames.end(), "Lode has no dtype for the element type ", element);
  const absl::Span<const Encoding> all = Encodings();
  return *std::ranges::find(all, name->second, &Encoding::safetensors);
}

// The first `size` bytes of each number, as a file with raw data has them.
template <class Numbers>
std::string AsRawData(const Numbers& numbers, int64_t size) {
  std::string bytes;
  for (const auto& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), size);
  return bytes;
}

std::string ListedBytes(const Proto& proto, int64_t size) {
  switch (proto.data_type()) {
    case Proto::FLOAT:
      return AsRawData(proto.float_data(), size);
    case Proto::DOUBLE:
      return AsRawData(proto.double_data(), size);
    case Proto::INT64:
      return AsRawData(proto.int64_data(), size);
    case Proto::UINT64:
    case Proto::UINT32:
      return AsRawData(proto.uint64_data(), size);
    default:
      return AsRawData(proto.int32_data(), size);
  }
}

bool LiesIn(const std::filesystem::path& file, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

File::File(const Location& source) : source_(source), arena_(CountedArena()) {
  const std::string bytes = Input(source).Read(size_t{INT_MAX} + 1);
  Needs(!bytes.empty(), "the file is empty");
  Needs(bytes.size() <= INT_MAX, "an ONNX file holds less than 2 GiB");
  Needs(!bytes.starts_with("version https://git-lfs"),
        "it is a pointer of Git LFS, and not the model; run git lfs pull");
  limits_.allowance = kCheckingBytes + kCheckingFactor * std::ssize(bytes);
  model_ = onnx::ModelProto::default_instance().New(&arena_);
  Needs(model_->ParseFromString(bytes) && model_->has_graph(),
        "not an ONNX file, or one that is damaged or cut short");
  for (const onnx::OperatorSetIdProto& set : model_->opset_import()) {
    if (set.domain().empty() || set.domain() == "ai.onnx") opset_ = set.version();
  }
}

std::filesystem::path File::Beside(const std::string& location) const {
  namespace fs = std::filesystem;
  Needs(!source_.in_memory && source_.path != "-", "its data is in the file ", Quoted(location),
        ", so the model must be read from a file too");
  const auto outside = [&] {
    return Text("its data must lie beside the model, but is said to be in ", Quoted(location));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  Needs(location.find('\0') == std::string::npos && relative.is_relative() && !relative.empty() &&
            *relative.begin() != "..",
        outside());
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(source_.path, error).parent_path(), error);
  fs::path path = fs::canonical(folder / relative, error);
  Needs(!error, "cannot open its data, ", Quoted(location), ": ", error.message());
  // A cache of downloads links both the model and its data into another folder.
  const fs::path real = fs::canonical(source_.path, error);
  Needs(!error && (LiesIn(path, folder) || path.parent_path() == real.parent_path()) &&
            fs::is_regular_file(path, error),
        outside());
  return path;
}

std::string File::ExternalBytes(const Proto& proto, int64_t size) {
  std::string location;
  int64_t offset = 0;
  int64_t length = size;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    Needs(absl::SimpleAtoi(entry.value(), entry.key() == "offset" ? &offset : &length), "its ",
          entry.key(), " is ", Quoted(entry.value()));
  }
  const std::filesystem::path path = Beside(location);
  try {
    Input input(Location::File(path));
    Needs(length == size && offset >= 0 && offset <= input.size() - size, "it needs ", size,
          " bytes, but is said to be ", length, " from byte ", offset, " of ", Quoted(location),
          ", which has ", input.size());
    constexpr int64_t kMostCounted = int64_t{1} << 40;
    if (counted_.insert(path).second)
      limits_.allowance += kCheckingFactor * std::min(input.size(), kMostCounted);
    Spend(size, "its data");
    input.Seek(offset);
    return input.Read(size);
  } catch (const FileError& error) {
    Fail(Quoted(location), error.cause);
  }
}

Tensor File::Read(const Proto& proto) {
  try {
    const Encoding& encoding = EncodingFor(proto.data_type());
    const Shape shape = std::vector<int64_t>(proto.dims().begin(), proto.dims().end());
    const int64_t size = CheckedElements(shape) * encoding.size;
    SpendIfEmpty(shape);
    const std::string other = proto.data_location() == Proto::EXTERNAL
                                  ? ExternalBytes(proto, size)
                                  : ListedBytes(proto, encoding.size);
    const std::string_view bytes = other.empty() ? std::string_view(proto.raw_data()) : other;
    Needs(std::ssize(bytes) == size, "it is ", shape, ", which needs ", size, " bytes, but has ",
          bytes.size());
    Input input(Location::Memory(bytes));
    Tensor tensor = ReadElements(input, shape, encoding, [](absl::Span<char> /*bytes*/) {});
    Needs(!Overflowed(tensor, encoding), "an element does not fit int64");
    return tensor;
  } catch (const Error& error) {
    Fail(Text("the tensor ", Quoted(proto.name())), error.what());
  }
}

DType DTypeOf(int64_t element) { return EncodingFor(element).dtype; }

}  // namespace lode::internal::onnx_import
