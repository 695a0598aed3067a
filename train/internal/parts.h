// Several maps of tensors in one, each under a prefix.
#pragma once

#include <string>
#include <string_view>

#include "lode/data/safetensors.h"

namespace lode::internal {

inline void PutPart(std::string_view prefix, const TensorMap& part, TensorMap& all) {
  for (const auto& [name, tensor] : part) all[std::string(prefix) + name] = tensor;
  for (const auto& [key, text] : part.metadata) all.metadata[std::string(prefix) + key] = text;
}

inline TensorMap PartOf(std::string_view prefix, const TensorMap& all) {
  const auto take = [&](const auto& from, auto& to) {
    auto entry = from.lower_bound(std::string(prefix));
    for (; entry != from.end() && entry->first.starts_with(prefix); ++entry) {
      to[entry->first.substr(prefix.size())] = entry->second;
    }
  };
  TensorMap part;
  take(all, part);
  take(all.metadata, part.metadata);
  return part;
}

}  // namespace lode::internal
