#include "lode/data/npy.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lode/data/file.h"
#include "lode/data/internal/encoding.h"
#include "lode/data/internal/fields.h"

namespace lode {
namespace {

using internal::Encoding;
using internal::Quoted;
using internal::Refuse;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxNpyHeaderBytes = 1 << 16;

struct NpyHeader {
  std::string descr;
  bool fortran_order = false;
  Shape shape;
};

// Reads a Python literal such as "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }".
class DictionaryParser {
 public:
  explicit DictionaryParser(std::string_view text) : rest_(text) {}

  NpyHeader Parse() {
    std::optional<std::string> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    Expect("{");
    while (!Accept("}")) {
      const std::string key = String();
      Expect(":");
      if (key == "descr" && !descr) {
        if (Accept("[")) Refuse("arrays of records are not supported");
        descr = String();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = Accept("True");
        if (!*fortran_order) Expect("False");
      } else if (key == "shape" && !shape) {
        shape = Tuple();
      } else {
        Refuse("the header has an unknown or repeated key, ", Quoted(key));
      }
      if (!Accept(",") && !rest_.starts_with('}')) Unexpected();
    }
    SkipSpace();
    if (!rest_.empty()) Unexpected();
    if (!descr || !fortran_order || !shape)
      Refuse("the header lacks descr, fortran_order or shape");
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void Unexpected() const { Refuse("the header is malformed at ", Quoted(rest_)); }

  std::string_view TakeWhile(std::string_view allowed) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(allowed));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  void SkipSpace() { TakeWhile(internal::kAsciiSpace); }
  bool Accept(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void Expect(std::string_view token) {
    if (!Accept(token)) Unexpected();
  }

  std::string String() {
    const std::string_view quote = Accept("\"") ? "\"" : "'";
    if (quote == "'") Expect(quote);
    std::string text(rest_.substr(0, rest_.find(quote)));
    rest_.remove_prefix(text.size());
    Expect(quote);
    return text;
  }

  std::vector<int64_t> Tuple() {
    std::vector<int64_t> sizes;
    Expect("(");
    while (!Accept(")")) {
      const std::string digits(TakeWhile("0123456789"));
      if (digits.empty()) Unexpected();
      if (!absl::SimpleAtoi(digits, &sizes.emplace_back())) Refuse("a size in the shape overflows");
      Accept("L");  // Python 2.
      if (!Accept(",") && !rest_.starts_with(')')) Unexpected();
    }
    return sizes;
  }

  std::string_view rest_;
};

NpyHeader ReadNpyHeader(internal::Input& input) {
  const std::string start = input.Read(kMagic.size() + 2);
  if (start.empty()) Refuse("the file is empty");
  if (start.starts_with("PK")) Refuse("not a .npy file but a zip archive, such as a .npz");
  if (!start.starts_with(kMagic) || start.size() < kMagic.size() + 2) Refuse("not a .npy file");
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) Refuse(".npy format version ", version, " is unknown");
  uint32_t length = 0;
  input.Fill(&length, version == 1 ? 2 : 4);
  if (length > kMaxNpyHeaderBytes) {
    Refuse("its header would be ", length, " bytes, over the limit of ", kMaxNpyHeaderBytes);
  }
  std::string text(length, ' ');
  input.Fill(text.data(), length);
  return DictionaryParser(text).Parse();
}

// The tensor whose elements `stored` holds with the first axis varying fastest.
Tensor FromFortranOrder(const Tensor& stored) {
  const Shape& shape = stored.shape();
  return internal::WithElement(stored.dtype(), [&]<class T>() {
    return Tensor::Generate<T>(shape, [&](absl::Span<T> values) {
      const absl::Span<const T> source = stored.data<T>();
      for (int64_t from = 0; from < std::ssize(source); ++from) {
        int64_t to = 0;
        int64_t rest = from;
        for (const int64_t size : shape) {
          to = to * size + rest % size;
          rest /= size;
        }
        values[to] = source[from];
      }
    });
  });
}

Tensor DecodeNpy(internal::Input& input) {
  const NpyHeader header = ReadNpyHeader(input);
  const std::string_view descr = header.descr;
  const absl::Span<const Encoding> all = internal::Encodings();
  const Encoding* encoding = descr.size() > 1 && descr.find_first_of("<>|=") == 0
                                 ? std::ranges::find(all, descr.substr(1), &Encoding::numpy)
                                 : all.end();
  if (encoding == all.end()) Refuse("the dtype ", Quoted(descr), " is not supported");
  input.RequireRemaining(internal::CheckedElements(header.shape) * encoding->size);
  const Tensor tensor =
      internal::ReadElements(input, header.shape, *encoding, [&](absl::Span<char> bytes) {
        if (descr[0] != '>') return;
        for (char* at = bytes.begin(); at != bytes.end(); at += encoding->size) {
          std::reverse(at, at + encoding->size);
        }
      });
  if (internal::Overflowed(tensor, *encoding)) Refuse("an element is too large for int64");
  return header.fortran_order ? FromFortranOrder(tensor) : tensor;
}

}  // namespace

absl::Status SaveNpy(const std::string& path, const Tensor& tensor) {
  internal::Require(tensor.defined(), "SaveNpy", "the tensor is undefined");
  if (const LoD lod = tensor.lod(); lod.levels() > 0 && lod.sequences(lod.levels() - 1) > 1) {
    LogWarning(path + ": a .npy file joins the sequences into one; SaveTensors keeps them apart");
  }
  std::string header =
      internal::Text("{'descr': '<", internal::EncodingOf(tensor.dtype()).numpy,
                     "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
                     tensor.rank() == 1 ? "," : "", "), }");
  // NumPy leaves room for axis 0 to grow to 21 digits, and starts the data at a multiple of 64.
  if (tensor.rank() > 0) header.append(21 - absl::StrCat(tensor.dim(0)).size(), ' ');
  header.append(64 - (kMagic.size() + 4 + header.size() + 1) % 64, ' ');
  header += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  return internal::WritePieces(path,
                               {kMagic, version_and_length, header, internal::BytesOf(tensor)});
}

absl::StatusOr<Tensor> LoadNpy(const std::string& path) {
  return internal::ReadWith(internal::Location::File(path), DecodeNpy);
}

}  // namespace lode
