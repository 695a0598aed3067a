#include "lode/data/internal/graph_json.h"

#include <algorithm>
#include <limits>

#include "lode/data/internal/input.h"
#include "lode/framework/allowance.h"
#include "lode/framework/fields.h"

namespace lode::internal {
namespace {

constexpr int64_t kMostInt64 = std::numeric_limits<int64_t>::max();

// The bytes in a parsed tree that a character outside strings stands for. A list grows by doubling,
// and is copied as it is destroyed. A member of an object takes as much as a comma and a string.
int64_t BytesInTree(char c) {
  if (c == '{' || c == '[') return 112;
  return c == ',' || c == '"' ? 48 : 0;
}

}  // namespace

Json ParseWithinLimits(const std::string& text, int64_t& spent) {
  // Each graph lies five brackets inside the one before.
  constexpr int kMostBrackets = 5 * kMostGraphDepth + 4;
  constexpr int64_t kMostItems = 4'000'000;
  constexpr int64_t kBytesForCharacter = 4;  // Of a string, which the parser holds twice.
  int64_t items = 0;
  spent = 0;
  // The parser's own callback would make a long list take quadratic time.
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      spent += kBytesForCharacter;
      i += c == '\\' ? 1 : 0;
      continue;
    }
    depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    items += c == ',' || c == '[' || c == '{' ? 1 : 0;
    spent += BytesInTree(c);
    if (depth > kMostBrackets) Refuse("graphs are nested beyond the limit of ", kMostGraphDepth);
    if (items > kMostItems) Refuse("the graph has more than the limit of ", kMostItems, " items");
  }
  Spend(spent, "its JSON");
  return Json::parse(text);
}

int64_t WholeNumber(const Json& json, int64_t least, int64_t most) {
  const bool whole =
      json.is_number_unsigned() ? json.get<uint64_t>() <= kMostInt64 : json.is_number_integer();
  if (!whole || json.get<int64_t>() < least || json.get<int64_t>() > most) {
    Refuse("the graph has ", Quoted(json.dump()), " where it needs a whole number from ", least,
           " to ", most);
  }
  return json.get<int64_t>();
}

const Json::array_t& ItemsIn(const Json& json, uint64_t bytes) {
  const auto& list = json.get_ref<const Json::array_t&>();
  Spend(list.size() * bytes, "a list of ", list.size(), " items");
  return list;
}

std::vector<int64_t> WholeNumbers(const Json& json, int64_t least) {
  std::vector<int64_t> all(ItemsIn(json, 2 * sizeof(int64_t)).size());
  std::ranges::transform(ItemsIn(json), all.begin(),
                         [&](const Json& item) { return WholeNumber(item, least, kMostInt64); });
  return all;
}

Json ToJson(const TensorType& type) {
  Json json = {{"dtype", Text(type.dtype)},
               {"shape", std::vector<int64_t>(type.shape.begin(), type.shape.end())}};
  for (int level = 0; level < type.lod.levels(); ++level)
    json["lengths"].push_back(type.lod.Lengths(level));
  return json;
}

TensorType ReadType(const Json& json) {
  TensorType type = {WholeNumbers(json.at("shape"), 0)};
  CheckedElements(type.shape);
  SpendIfEmpty(type.shape);
  FieldMap fields = {{"dtype", json.at("dtype").get<std::string>()}};
  FieldVisitor("tensor", fields, /*loading=*/true)("dtype", type.dtype);
  if (!json.contains("lengths")) return type;
  std::vector<std::vector<int64_t>> lengths;
  for (const Json& level : ItemsIn(json["lengths"])) {
    if (lengths.size() == kMostGraphLevels) Refuse("a LoD is deeper than ", kMostGraphLevels);
    lengths.push_back(WholeNumbers(level, 0));
  }
  type.lod = LoD::FromLengths(lengths);
  if (type.shape.rank() == 0 || type.lod.rows() != type.shape[0])
    Refuse("the LoD ", type.lod, " does not fit the shape ", type.shape);
  return type;
}

}  // namespace lode::internal
