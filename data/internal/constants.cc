#include "lode/data/internal/constants.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "lode/data/internal/encoding.h"
#include "lode/framework/access.h"
#include "lode/framework/allowance.h"

namespace lode::internal {
namespace {

Tensor ReadValues(const Json& json, const TensorFile& file) {
  if (json.contains("tensor")) {
    const std::string name = json["tensor"];
    if (!file.constants.contains(name)) Refuse("the file lacks the constant ", Quoted(name));
    const Tensor& tensor = file.constants.at(name);
    SpendIfEmpty(tensor.shape());
    if (tensor.lod().levels() > kMostGraphLevels) Refuse("a LoD is deeper than ", kMostGraphLevels);
    return tensor;
  }
  TensorType type = ReadType(json);
  std::string bytes;
  if (!absl::Base64Unescape(json.at("data").get_ref<const std::string&>(), &bytes) ||
      std::ssize(bytes) != type.shape.elements() * SizeOf(type.dtype)) {
    Refuse("the data of a constant does not fill its shape, ", type.shape);
  }
  Tensor tensor = Access::Allocate(std::move(type));
  std::ranges::copy(bytes, Access::Data<char>(tensor));
  return tensor;
}

}  // namespace

Json ConstantWriter::WriteValues(const Tensor& constant) {
  Json json = ToJson(Access::Type(constant));
  const std::string_view bytes = BytesOf(constant);
  if (bytes.size() <= room_in_graph_) {
    room_in_graph_ -= bytes.size();
    json["data"] = absl::Base64Escape({bytes.data(), bytes.size()});
    return json;
  }
  const std::string fresh = Text(kConstantPrefix, names_.size());
  const std::string& name = names_.try_emplace({json.dump(), bytes}, fresh).first->second;
  file_.constants.try_emplace(name, constant);
  return {{"tensor", name}};
}

Json ConstantWriter::Write(const Tensor& constant) {
  Json json = WriteValues(constant);
  wrote_precision_ |= WritePrecision(Access::PrecisionOf(constant), json);
  return json;
}

Tensor ReadConstant(const Json& json, const TensorFile& file) {
  Tensor tensor = ReadValues(json, file);
  const Precision precision = ReadPrecision(json);
  if (precision != Precision::kFloat32 && tensor.dtype() != DType::kFloat32)
    Refuse("a constant is ", tensor.dtype(), ", but has the precision ", precision);
  Access::SetPrecision(tensor, precision);
  return tensor;
}

bool WritePrecision(Precision precision, Json& json) {
  if (precision != Precision::kFloat32) json["precision"] = AbslUnparseFlag(precision);
  return precision != Precision::kFloat32;
}

Precision ReadPrecision(const Json& json) {
  const std::string name = json.value("precision", "float32");
  Precision precision = {};
  if (std::string error; !AbslParseFlag(name, &precision, &error))
    Refuse(error, ", not ", Quoted(name));
  return precision;
}

}  // namespace lode::internal
