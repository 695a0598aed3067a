#include "tests/fuzz/targets.h"

#include <spdlog/logger.h>
#include <sys/mman.h>
#include <unistd.h>

#include <onnx/onnx_pb.h>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "lode/data/internal/input.h"
#include "lode/framework/thread_state.h"
#include "lode/lode.h"
#include "lode/serve/onnx.h"
#include "lode/train/internal/run_state.h"

namespace lode::testing {
namespace {

void Check(bool kept, const char* promise) { internal::Require(kept, "Broken promise", promise); }

// The path of a file in memory that now holds `bytes`.
std::string PathOf(std::string_view bytes) {
  static const int file = memfd_create("input", MFD_CLOEXEC);
  Check(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
        "the input can be written");
  return "/proc/self/fd/" + std::to_string(file);
}

bool IsFinite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.data<float>(), [](float x) { return std::isfinite(x); });
}

absl::Status Safetensors(std::string_view bytes) {
  const absl::StatusOr<TensorMap> tensors = ParseTensors(bytes);
  if (!tensors.ok()) return tensors.status();
  for (const auto& [key, text] : tensors->metadata) {
    const absl::StatusOr<Vocabulary> words = Vocabulary::Parse(text);
    Check(!words.ok() || Vocabulary::Parse(words->Serialize()).value() == *words,
          "a vocabulary survives as text");
  }
  const std::string saved = SerializeTensors(*tensors).value();
  Check(SerializeTensors(ParseTensors(saved).value()).value() == saved, "a round trip is exact");
  return absl::OkStatus();
}

absl::Status Checkpoints(std::string_view bytes) {
  const absl::StatusOr<TensorMap> tensors = ParseTensors(bytes);
  if (!tensors.ok()) return tensors.status();
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::FromTensors(*tensors);
  if (!checkpoint.ok()) return checkpoint.status();
  Check(checkpoint->epoch >= 0 && checkpoint->batch >= 0, "the position is not negative");

  if (checkpoint->extra.contains("epochs")) {
    absl::Status unpacked = internal::Guard("checkpoint", [&] {
      if (std::ssize(internal::Unpack(*checkpoint).epochs) != checkpoint->epoch) std::abort();
    });
    if (!unpacked.ok()) return unpacked;
  }

  const Parameters parameters;
  parameters.Add("w", {2, 1}, init::Zeros());
  Adam adam(parameters);
  const auto state = [&] { return SerializeTensors(Checkpoint::Of(adam).ToTensors()).value(); };
  const std::string before = state();
  const absl::Status restored = checkpoint->Restore(adam);
  Check(state() == before || restored.ok(), "a failed restore changes nothing");
  return restored;
}

// The bytes are the graph alone, since a change to a whole file would only break its checksum.
absl::Status Functions(std::string_view bytes) {
  std::string header =
      R"({"w": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]}, "__metadata__": )"
      R"({"lode.graph": ")";
  for (const char c : bytes) {
    if (c == '"' || c == '\\') header += '\\';
    header += c == '\n' ? ' ' : c;
  }
  header += R"("}})";
  const uint64_t size = header.size();
  const absl::StatusOr<Function> function = ParseFunction(
      std::string(reinterpret_cast<const char*>(&size), 8) + header + std::string(16, '>'));
  if (!function.ok()) return function.status();

  std::vector<Tensor> inputs;
  inputs.reserve(function->inputs().size());
  for (const auto& [dtype, shape, levels] : function->inputs()) {
    std::vector<std::vector<int64_t>> lengths(levels, {1, 1, 1});
    if (levels > 0) lengths[0] = {2, 0, 1};
    const Tensor ones = Tensor::Full(shape.rank() > 0 ? shape.With(0, 3) : shape, 1, dtype);
    inputs.push_back(ones.WithLoD(LoD::FromLengths(lengths)));
  }
  return internal::Guard("call", [&] {
    function->Call(inputs);
    Tape tape;
    const Tensor result = function->Call(inputs)[0];
    tape.Backward(Sum(Cast(result, DType::kFloat32)) + tape.Watch(Tensor::Zeros({})));
  });
}

absl::Status Npy(std::string_view bytes) {
  const absl::StatusOr<Tensor> tensor = LoadNpy(PathOf(bytes));
  Check(!tensor.ok() || tensor->size() <= std::ssize(bytes), "each element is in the file");
  return tensor.status();
}

std::string WithEachTag(const TaggedFile& file, bool tagged) {
  std::vector<std::vector<std::string>> tags;
  for (const TaggedSentence& sentence : file.sentences()) {
    Check(sentence.size() > 0, "a sentence has words");
    Check(std::ssize(sentence.tags) == (tagged ? sentence.size() : 0), "each word has a tag");
    for (const std::string& word : sentence.words) {
      Check(!Characters(word).empty(), "a word is UTF-8, and not empty");
    }
    tags.emplace_back(sentence.size(), "TAG");
  }
  return file.WithTags(tags);
}

absl::Status Conll(std::string_view bytes) {
  absl::Status status;
  for (const TaggedFileOptions& options :
       {TaggedFileOptions{},
        {.require_tags = false, .tag_column = 3},
        {.require_tags = false, .known_tags = {"O", "X"}, .max_words = 3}}) {
    const absl::StatusOr<TaggedFile> file = TaggedFile::Read(PathOf(bytes), options);
    status = file.status();
    if (!file.ok()) continue;
    const std::string whole = WithEachTag(*file, options.require_tags);
    Check(Composed(whole).find("TAG") != std::string::npos, "the output is UTF-8");
    std::string joined;
    const auto add = [&](const TaggedFile& part) {
      joined += WithEachTag(part, options.require_tags);
    };
    Check(TaggedFile::ReadInParts(PathOf(bytes), options, add).ok() && joined == whole,
          "the parts join to the whole");
  }
  return status;
}

absl::Status Trees(std::string_view bytes) {
  const absl::StatusOr<std::vector<BracketedTree>> trees = ReadTrees(PathOf(bytes));
  if (!trees.ok()) return trees.status();
  for (const BracketedTree& tree : *trees) {
    Check(tree.parents.at(0) == -1, "the root comes first");
    for (int64_t i = 1; i < tree.size(); ++i) {
      Check(tree.parents[i] >= 0 && tree.parents[i] < i, "a parent precedes its children");
      Check(tree.words.at(tree.parents[i]).empty(), "only leaves have words");
      Check(!tree.labels.at(i).empty(), "each node has a label");
    }
  }
  return absl::OkStatus();
}

absl::Status Csv(std::string_view bytes) {
  const absl::StatusOr<Series> series = ReadSeries(PathOf(bytes), {.group = "g", .label = "l"});
  if (series.ok()) {
    Check(series->values.lod().sequences(0) == std::ssize(series->labels),
          "a label for each series");
    Check(series->values.dim(1) == std::ssize(series->features), "a name for each feature");
    Check(IsFinite(series->values), "values are finite");
  }
  const absl::StatusOr<Series> bare = ReadSeries(PathOf(bytes), {.missing = Missing::kNan});
  for (int64_t i = 0; bare.ok() && i < bare->values.size(); ++i) {
    Check(std::isfinite(bare->values.data<float>()[i]) == (bare->mask.data<float>()[i] == 1),
          "the mask marks the values");
  }
  return series.ok() ? series.status() : bare.status();
}

absl::Status PlainText(std::string_view bytes) {
  const absl::StatusOr<std::string> text = ReadText(PathOf(bytes));
  Check(!text.ok() || Composed(*text) == *text, "text is UTF-8 with composed accents");
  return text.status();
}

// The model's own metadata holds the options of its import, so that a mutation may change those
// too.
absl::Status Onnx(std::string_view bytes) {
  onnx::ModelProto model;
  if (!model.ParseFromString(std::string(bytes))) model.Clear();
  OnnxOptions options;
  for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
    const std::string& value = entry.value();
    if (value.size() == 1) options.time[entry.key()] = value[0] - '0';
    if (value.size() > 1) options.states[entry.key()] = value;
  }
  DescribeOnnx(PathOf(bytes)).IgnoreError();
  const absl::StatusOr<Function> function = ParseOnnx(bytes, options);
  if (!function.ok()) return function.status();
  try {
    internal::ThreadState limits = {.thread_limit = 1, .allowance = 16 << 20};
    const internal::ThreadState::Lend lend(limits);
    std::vector<Tensor> inputs;
    for (const auto& [dtype, shape, levels] : function->inputs()) {
      const Tensor zeros = Tensor::Zeros(shape.With(0, levels > 0 ? 8 : 2), dtype);
      inputs.push_back(levels > 0 ? zeros.WithLoD(LoD::FromLengths({{6, 2}})) : zeros);
    }
    function->Call(inputs);
  } catch (const Error&) {
    return absl::OkStatus();  // An index may be out of range, say.
  }
  return absl::OkStatus();
}

absl::Status Vectors(std::string_view bytes) {
  const absl::StatusOr<WordVectors> read = ReadWordVectors(PathOf(bytes));
  Check(!read.ok() || (read->vectors.dim(0) == read->words.size() && IsFinite(read->vectors)),
        "a finite vector for each word");
  return read.status();
}

}  // namespace

absl::Status RunFuzzTarget(const std::string& name, std::string_view bytes) {
  static const std::map<std::string, absl::Status (*)(std::string_view)> targets = {
      {"checkpoints", Checkpoints},
      {"conll", Conll},
      {"csv", Csv},
      {"functions", Functions},
      {"npy", Npy},
      {"safetensors", Safetensors},
      {"onnx", Onnx},
      {"text", PlainText},
      {"trees", Trees},
      {"vectors", Vectors},
  };
  static const auto silent = std::make_shared<spdlog::logger>("silent");
  SetLogger(silent);
  return targets.at(name)(bytes);
}

}  // namespace lode::testing

// libFuzzer's entry point; tools/fuzz.sh names the target.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const char* const name = std::getenv("LODE_FUZZ_TARGET");
  lode::testing::RunFuzzTarget(name != nullptr ? name : "", {data, size}).IgnoreError();
  return 0;
}
