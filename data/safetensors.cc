#include "lode/data/safetensors.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lode/data/file.h"
#include "lode/data/internal/encoding.h"
#include "lode/data/internal/input.h"
#include "lode/data/internal/quantized.h"
#include "lode/data/internal/safetensors_header.h"
#include "lode/data/internal/shards.h"
#include "lode/data/internal/tensor_file.h"

namespace lode {
namespace {

using internal::Encoding;
using internal::JsonString;
using internal::Quoted;
using internal::Refuse;

constexpr int kFormatVersion = 1;
constexpr int kMaxLevels = 1000;
// In a whole file. Such a level takes 2 bytes there, and 60 in memory.
constexpr int64_t kMaxEmptyLevels = 500'000;
constexpr const char* kOwnKeys = "lode.";
constexpr const char* kVersionKey = "lode.format_version";
constexpr const char* kChecksumKey = "lode.checksum";
constexpr const char* kGraphKey = "lode.graph";
constexpr const char* kLoDKey = "lode.lod.";
// Our header opens with this and the checksum's eight digits, which cover every byte after them.
constexpr std::string_view kOpening = R"({"__metadata__":{"lode.checksum":")";
constexpr size_t kUnsummed = kOpening.size() + 8;

class Checksum {
 public:
  explicit Checksum(std::string_view header) {
    Add(header.substr(std::min(kUnsummed, header.size())));
  }
  void Add(std::string_view bytes) {
    if (bytes.empty()) return;
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }
  std::string Digits() const { return absl::StrCat(absl::Hex(crc_, absl::kZeroPad8)); }

 private:
  uLong crc_ = 0;
};

// "0 2 3;0 3 5 9".
std::string FormatOffsets(const LoD& lod) {
  if (lod.levels() > kMaxLevels) Refuse("a LoD is deeper than the limit of ", kMaxLevels);
  std::vector<std::string> levels(lod.levels());
  for (int level = 0; level < lod.levels(); ++level) {
    levels[level] = absl::StrJoin(lod.Offsets(level), " ");
  }
  return absl::StrJoin(levels, ";");
}

LoD ParseOffsets(const std::string& text) {
  std::vector<std::vector<int64_t>> levels;
  for (const absl::string_view level : absl::StrSplit(text, ';')) {
    if (levels.size() == kMaxLevels) Refuse("a LoD is deeper than the limit of ", kMaxLevels);
    std::vector<int64_t>& offsets = levels.emplace_back();
    for (const absl::string_view offset : absl::StrSplit(level, ' ')) {
      if (!absl::SimpleAtoi(offset, &offsets.emplace_back())) {
        Refuse(Quoted(text), " is not the offsets of a LoD");
      }
    }
  }
  return LoD::FromOffsets(std::move(levels));
}

void CheckEmptyLevels(const Metadata& metadata) {
  int64_t count = 0;
  for (const auto& [key, value] : metadata) {
    if (!key.starts_with(kLoDKey)) continue;
    for (const absl::string_view level : absl::StrSplit(value, ';'))
      count += level.size() < 3 ? 1 : 0;
  }
  if (count > kMaxEmptyLevels)
    Refuse("the LoDs have more than the limit of ", kMaxEmptyLevels, " levels with no sequences");
}

Metadata MetadataToWrite(const TensorMap& tensors, const std::string& graph) {
  Metadata metadata = tensors.metadata;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kOwnKeys)) Refuse("the metadata key ", Quoted(key), " is reserved");
  }
  metadata[kVersionKey] = absl::StrCat(kFormatVersion);
  if (!graph.empty()) metadata[kGraphKey] = graph;
  for (const auto& [name, tensor] : tensors) {
    if (name == "__metadata__") Refuse("the name ", Quoted(name), " is reserved");
    if (!tensor.defined()) Refuse("tensor ", Quoted(name), " is undefined");
    if (tensor.lod().levels() > 0) metadata[kLoDKey + name] = FormatOffsets(tensor.lod());
  }
  if (std::max(metadata.size() + 1, tensors.size()) > internal::kMaxHeaderEntries) {
    Refuse("the header would have more than the limit of ", internal::kMaxHeaderEntries,
           " entries");
  }
  CheckEmptyLevels(metadata);
  return metadata;
}

// Hands `write` the file's bytes, in pieces. A tensor that `int8` has bytes for is written as
// those.
void Encode(const TensorMap& tensors, const std::string& graph,
            const std::map<std::string, std::string>& int8,
            absl::FunctionRef<void(absl::Span<const std::string_view>)> write) {
  std::string header = std::string(kOpening) + "00000000\"";
  for (const auto& [key, value] : MetadataToWrite(tensors, graph)) {
    absl::StrAppend(&header, ",", JsonString(key), ":", JsonString(value));
  }
  header += '}';
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  for (const int64_t size : {8, 4, 1}) {  // Wider elements first, so that each tensor is aligned.
    for (const auto& [name, tensor] : tensors) {
      const auto bytes = int8.find(name);
      const bool scaled = bytes != int8.end();
      const Encoding& encoding =
          scaled ? internal::ScaledInt8() : internal::EncodingOf(tensor.dtype());
      if (encoding.size != size) continue;
      pieces.push_back(scaled ? std::string_view(bytes->second) : internal::BytesOf(tensor));
      const size_t end = offset + pieces.back().size();
      absl::StrAppend(&header, ",", JsonString(name), R"(:{"dtype":")",
                      std::string(encoding.safetensors), R"(","shape":[)",
                      absl::StrJoin(tensor.shape(), ","), R"(],"data_offsets":[)",
                      std::exchange(offset, end), ",", end, "]}");
    }
  }
  header += '}';
  const uint64_t length = (header.size() + 7) / 8 * 8;
  if (length > internal::kMaxHeaderBytes) {
    Refuse("the header would be ", length, " bytes, over the limit of ", internal::kMaxHeaderBytes);
  }
  header.resize(length, ' ');

  Checksum checksum(header);
  for (const std::string_view piece : pieces) checksum.Add(piece);
  header.replace(kOpening.size(), 8, checksum.Digits());
  pieces[0] = {reinterpret_cast<const char*>(&length), sizeof(length)};
  pieces[1] = header;
  write(pieces);
}

std::string ReadHeader(internal::Input& input) {
  const std::string start = input.Read(8);
  if (start.empty()) Refuse("the file is empty");
  if (start.size() < 8) Refuse("the file is cut short: it has only ", start.size(), " bytes");
  // A zip archive, or the pickle that older releases of PyTorch wrote.
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\x02\x8a\x0a")) {
    Refuse(
        "not a safetensors file but a zip archive or a pickle, as torch.save and numpy.savez "
        "write. Convert it in Python: safetensors.torch.save_file(torch.load(\"in.pt\", "
        "weights_only=True), \"out.safetensors\"), with [\"state_dict\"] or the like after the "
        "load if it holds more than weights; or safetensors.numpy.save_file(dict(numpy.load("
        "\"in.npz\")), \"out.safetensors\")");
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof(length));
  if (length > internal::kMaxHeaderBytes) {
    Refuse("not a safetensors file, or a damaged one: its header would be ", length,
           " bytes, over the limit of ", internal::kMaxHeaderBytes);
  }
  std::string header = input.Read(length);
  if (header.size() < length) {
    Refuse("the file is cut short: it has ", header.size(), " of its header's ", length, " bytes");
  }
  return header;
}

// Whether Lode wrote the file. Either key demands the other, so damage to one cannot hide itself.
bool CheckVersion(const Metadata& metadata) {
  const auto stated = metadata.find(kVersionKey);
  const bool versioned = stated != metadata.end();
  if (versioned && stated->second != absl::StrCat(kFormatVersion)) {
    int64_t version = 0;
    if (absl::SimpleAtoi(stated->second, &version) && version > kFormatVersion) {
      Refuse("format version ", version, " is newer than version ", kFormatVersion,
             ", the last that this release of Lode reads");
    }
    Refuse("the format version ", Quoted(stated->second), " is unknown");
  }
  if (versioned != metadata.contains(kChecksumKey)) {
    Refuse("the file is damaged: it has no ", versioned ? kChecksumKey : kVersionKey);
  }
  return versioned;
}

struct Extent {
  const std::string* name;
  const Encoding* encoding;  // Null for a dtype that cannot be read.
  Shape shape;
  int64_t begin;
  int64_t end;
};

Extent CheckedExtent(const std::string& name, const internal::TensorEntry& entry) {
  const absl::Span<const Encoding> all = internal::Encodings();
  const Encoding* encoding = std::ranges::find(all, entry.dtype, &Encoding::safetensors);
  if (encoding == all.end()) encoding = nullptr;
  Extent extent = {&name, encoding, entry.shape, entry.offsets[0], entry.offsets[1]};
  if (encoding == nullptr) {
    if (extent.end < extent.begin) Refuse("tensor ", Quoted(name), " ends before it starts");
    return extent;
  }
  int64_t bytes = 0;
  try {
    bytes = internal::CheckedElements(extent.shape) * encoding->size;
  } catch (const Error& error) {
    Refuse("tensor ", Quoted(name), ": ", error.what());
  }
  if (extent.end - extent.begin != bytes) {
    Refuse("tensor ", Quoted(name), " is ", entry.dtype, ' ', extent.shape, ", which needs ", bytes,
           " bytes, but its offsets are ", extent.begin, " and ", extent.end);
  }
  return extent;
}

// The tensors in the order of their bytes, which they must cover with no gap or overlap.
std::vector<Extent> CheckedLayout(const internal::TensorHeader& header) {
  std::vector<Extent> extents;
  extents.reserve(header.tensors.size());
  for (const auto& [name, entry] : header.tensors) extents.push_back(CheckedExtent(name, entry));
  std::ranges::sort(extents, {}, [](const Extent& e) { return std::pair(e.begin, e.end); });
  int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end) {
      Refuse("tensor ", Quoted(*extent.name), " starts at offset ", extent.begin, ", not ", end,
             extent.begin < end ? ": it overlaps another" : ": it leaves a gap");
    }
    end = extent.end;
  }
  return extents;
}

}  // namespace

internal::TensorFile internal::ReadTensorFile(Input& input) {
  const std::string json = ReadHeader(input);
  TensorHeader header = ParseTensorHeader(json);
  const bool ours = CheckVersion(header.metadata);
  CheckEmptyLevels(header.metadata);
  const std::vector<Extent> extents = CheckedLayout(header);
  input.RequireRemaining(extents.empty() ? 0 : extents.back().end);

  TensorMap tensors;
  std::set<std::string> quantized;
  Checksum checksum(json);
  const auto add = [&](absl::Span<const char> bytes) {
    if (ours) checksum.Add({bytes.data(), bytes.size()});
  };
  for (const Extent& extent : extents) {
    if (extent.encoding == nullptr) {
      add(input.Read(extent.end - extent.begin));
      continue;
    }
    const bool scaled = extent.encoding->safetensors == ScaledInt8().safetensors &&
                        header.tensors.contains(Text(kScalePrefix, *extent.name));
    if (scaled) quantized.insert(*extent.name);
    const Tensor tensor =
        ReadElements(input, extent.shape, scaled ? ScaledInt8() : *extent.encoding, add);
    if (!Overflowed(tensor, *extent.encoding)) tensors[*extent.name] = tensor;
  }
  if (ours && checksum.Digits() != header.metadata[kChecksumKey]) {
    throw FileError{
        absl::StatusCode::kDataLoss,
        "the checksum does not match: the file is damaged, or another program rewrote it and kept "
        "the metadata keys that start with \"lode.\""};
  }
  std::map<std::string, std::string> left_out;
  for (const auto& [name, entry] : header.tensors) {
    if (!tensors.contains(name)) left_out[name] = entry.dtype;
  }
  for (const std::string& name : quantized)
    ApplyScales(name, tensors.at(name), tensors.at(Text(kScalePrefix, name)));
  for (const std::string& name : quantized) tensors.erase(Text(kScalePrefix, name));
  for (auto& [key, value] : header.metadata) {
    if (key.starts_with(kLoDKey)) {
      Tensor& tensor = tensors.at(key.substr(std::strlen(kLoDKey)));
      tensor = tensor.WithLoD(ParseOffsets(value));
    } else if (!key.starts_with(kOwnKeys)) {
      tensors.metadata[key] = std::move(value);
    }
  }
  TensorFile file = {std::move(tensors),
                     std::move(header.metadata[kGraphKey]),
                     {},
                     std::move(quantized),
                     std::move(left_out)};
  for (const auto& [name, entry] : header.tensors) {
    if (!file.graph.empty() && name.starts_with(kConstantPrefix))
      file.constants.insert(file.tensors.extract(name));
  }
  return file;
}

TensorMap internal::ReadTensors(Input& input) {
  TensorFile file = ReadTensorFile(input);
  for (const auto& [name, dtype] : file.left_out) {
    input.Warn(0, "tensor ", Quoted(name), " is left out: no dtype of Lode's holds its ",
               Quoted(dtype), " values");
  }
  return std::move(file.tensors);
}

std::string internal::EncodeTensors(const TensorMap& tensors) {
  std::string bytes;
  Encode(tensors, "", {}, [&](auto pieces) {
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

const Tensor& TensorMap::at(const std::string& name) const {
  const auto found = find(name);
  if (found == end()) internal::Fail("TensorMap", "there is no tensor ", Quoted(name));
  return found->second;
}

Tensor& TensorMap::at(const std::string& name) {
  return const_cast<Tensor&>(std::as_const(*this).at(name));
}

absl::Status SaveTensors(const std::string& path, const TensorMap& tensors) {
  return internal::SaveTensorFile(path, {tensors});
}

absl::Status internal::SaveTensorFile(const std::string& path, const TensorFile& file) {
  absl::Status written;
  const absl::Status encoded = internal::Guard(path, [&] {
    TensorMap all = file.tensors;
    for (const auto& [name, tensor] : all) {
      if (!file.graph.empty() && name.starts_with(kConstantPrefix))
        Refuse("the name ", Quoted(name), " is reserved");
    }
    all.insert(file.constants.begin(), file.constants.end());
    std::map<std::string, std::string> int8;
    for (const std::string& name : file.quantized) {
      std::optional<Quantized> form = AsQuantized(all.at(name));
      if (form && all.emplace(Text(kScalePrefix, name), form->scales).second)
        int8[name] = std::move(form->numbers);
    }
    Encode(all, file.graph, int8,
           [&](auto pieces) { written = internal::WritePieces(path, pieces); });
  });
  return encoded.ok() ? written : encoded;
}

absl::StatusOr<std::string> SerializeTensors(const TensorMap& tensors) {
  std::string bytes;
  const absl::Status status =
      internal::Guard("SerializeTensors", [&] { bytes = internal::EncodeTensors(tensors); });
  if (!status.ok()) return status;
  return bytes;
}

absl::StatusOr<TensorMap> LoadTensors(const std::string& path) {
  if (path.ends_with(".index.json")) return internal::LoadShards(path);
  return internal::ReadWith(internal::Location::File(path), internal::ReadTensors);
}

absl::StatusOr<TensorMap> ParseTensors(std::string_view bytes) {
  return internal::ReadWith(internal::Location::Memory(bytes), internal::ReadTensors);
}

}  // namespace lode
