#include "lode/train/internal/run_settings.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lode/data/internal/encoding.h"
#include "lode/data/internal/input.h"
#include "lode/train/internal/optimizer_access.h"

namespace lode::internal {
namespace {

using absl::StrCat;

// A checkpoint that lacks this setting has only the first six below, with numbers as its writer's
// locale spelled them.
constexpr const char* kFrozenKey = "frozen parameters";

// A setting whose name starts with this is compared only if both runs have it.
constexpr const char* kDigestPrefix = "digest of ";

std::string DigestOf(absl::Span<const Tensor> data) {
  uint64_t digest = 0;
  for (const Tensor& tensor : data) {
    Require(tensor.defined(), "Trainer", "a tensor of the option `data` is undefined");
    digest = Random(digest).Split(BytesOf(tensor)).Bits(0);
    const LoD lod = tensor.lod();
    for (int level = 0; level < lod.levels(); ++level) {
      for (const int64_t offset : lod.Offsets(level)) digest = Random(digest).Bits(offset);
    }
  }
  return StrCat(digest);
}

// Of its factors at some steps, to six digits, since C libraries round cosines differently.
std::string DigestOf(const Schedule& schedule, int64_t steps) {
  Random digest(0);
  for (int64_t step = 0; step < steps; step += 1 + step / 8) {
    digest = digest.Split(StrCat(schedule(step, steps)));
  }
  return StrCat(digest.Bits(0));
}

std::string Unpunctuated(std::string text) {
  std::erase_if(text, [](char c) { return !absl::ascii_isalnum(c); });
  return text;
}

std::string ValueIn(const Metadata& settings, const std::string& name) {
  return settings.contains(name) ? settings.at(name) : "";
}

}  // namespace

Metadata RunSettings(const TrainOptions& options, const Optimizer& optimizer,
                     absl::Span<const int64_t> lengths, const std::string& score_name,
                     Better better, int64_t steps) {
  Random data(0);
  for (const int64_t length : lengths) data = data.Split(length);
  Random metadata(0);
  for (const auto& [key, value] : options.metadata) metadata = metadata.Split(key).Split(value);
  Metadata settings = {
      {"training data", StrCat(data.Bits(0))},
      {"vocabularies or model settings", StrCat(metadata.Bits(0))},
      {"batching", StrCat(options.batch_size, " ", options.max_tokens, " ", options.shuffle,
                          options.bucket, " ", options.accumulate)},
      {"learning rates or clipping", StrCat(optimizer.learning_rate(), " ", options.clip_norm)},
      {"seeds", StrCat(options.seed)},
      {"validation", score_name},
      {"clip_norm", Exactly(options.clip_norm)},
      {"loss_per_example", options.loss_per_example ? "true" : "false"},
      {"schedule", options.schedule ? "set" : ""}};
  if (!score_name.empty()) settings["Better"] = better == Better::kHigher ? "kHigher" : "kLower";
  if (!options.model.empty() && !options.data.empty()) {
    settings[StrCat(kDigestPrefix, "the data")] = DigestOf(options.data);
  }
  if (!options.model.empty() && options.schedule) {
    settings[StrCat(kDigestPrefix, "the schedule's ", steps, " steps")] =
        DigestOf(options.schedule, steps);
  }
  if (const auto& plateau = options.plateau) {
    settings["plateau"] =
        StrCat(Exactly(plateau->factor), " ", plateau->patience, " ", Exactly(plateau->floor));
  }
  std::vector<std::string> frozen;
  for (const Parameter& parameter : optimizer.parameters().All()) {
    if (parameter.frozen()) frozen.push_back(parameter.name());
    if (parameter.precision() != Precision::kFloat32)
      settings["precision of " + parameter.name()] = Text(parameter.precision());
    if (const std::vector<int64_t> rows = parameter.pinned_rows(); !rows.empty()) {
      settings["pinned rows of " + parameter.name()] =
          absl::StrJoin(std::set(rows.begin(), rows.end()), " ");
    }
  }
  std::ranges::sort(frozen);
  settings[kFrozenKey] = absl::StrJoin(frozen, " ");
  settings.merge(OptimizerAccess::Options(optimizer));
  settings.merge(OptimizerAccess::Rates(optimizer));
  for (const auto& [name, value] : options.settings) settings["setting " + name] = value;
  return settings;
}

void RequireSameSettings(const Metadata& kept, const Metadata& own) {
  constexpr size_t kShown = 8;
  const bool complete = kept.contains(kFrozenKey);
  Metadata compared = kept;
  if (complete) compared.insert(own.begin(), own.end());
  std::vector<std::string> changes;
  for (const auto& [name, unused] : compared) {
    const std::string then = ValueIn(kept, name);
    const std::string now = ValueIn(own, name);
    if (name.starts_with(kDigestPrefix) && (then.empty() || now.empty())) continue;
    if (complete ? then == now : Unpunctuated(then) == Unpunctuated(now)) continue;
    changes.push_back(StrCat(name, " (", then.empty() ? "none" : Quoted(then), " then, ",
                             now.empty() ? "none" : Quoted(now), " now)"));
  }
  if (changes.empty()) return;
  Refuse("it is from a run with other ",
         absl::StrJoin(absl::MakeSpan(changes).subspan(0, kShown), ", "),
         changes.size() > kShown ? " and more" : "",
         "; resume with that run's settings, or start afresh by not resuming");
}

}  // namespace lode::internal
