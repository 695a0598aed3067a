#include "lode/data/internal/shards.h"

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "lode/data/internal/input.h"
#include "lode/data/internal/safetensors_header.h"
#include "lode/data/internal/tensor_file.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

// For each shard, the tensors that it is said to hold.
std::map<std::string, std::vector<std::string>> ParseIndex(const std::string& text) {
  if (text.size() > kMaxHeaderBytes) Refuse("an index is at most ", kMaxHeaderBytes, " bytes");
  const nlohmann::json index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (index.is_discarded()) Refuse("it is not valid JSON, as an index of shards would be");
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    Refuse("it is not an index of shards, since it has no \"weight_map\"");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, entry] : index["weight_map"].items()) {
    const std::string shard = entry.is_string() ? entry.get<std::string>() : "";
    if (shard.empty() || shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      Refuse("the shard of ", Quoted(tensor), " must be the name of a file beside the index");
    shards[shard].push_back(tensor);
  }
  return shards;
}

}  // namespace

absl::StatusOr<TensorMap> LoadShards(const std::string& index) {
  const absl::StatusOr<std::string> text = ReadText(index);
  if (!text.ok()) return text.status();
  std::map<std::string, std::vector<std::string>> shards;
  if (absl::Status parsed = Guard(index, [&] { shards = ParseIndex(*text); }); !parsed.ok())
    return parsed;

  const std::filesystem::path folder = std::filesystem::path(index).parent_path();
  TensorMap all;
  for (const auto& [shard, names] : shards) {
    absl::StatusOr<TensorMap> own =
        ReadWith(Location::File((folder.empty() ? "." : folder) / shard), ReadTensors);
    if (!own.ok()) return own.status();
    for (const std::string& name : names) {
      if (!own->contains(name)) {
        return absl::InvalidArgumentError(Text(index, ": it places ", Quoted(name), " in ",
                                               Quoted(shard), ", which has no such tensor"));
      }
      all[name] = own->at(name);
    }
    all.merge(*own);
    all.metadata.merge(own->metadata);
  }
  return all;
}

}  // namespace lode::internal
