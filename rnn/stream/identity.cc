#include "lode/rnn/stream/identity.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstring>
#include <variant>

#include "lode/framework/access.h"
#include "lode/framework/parameter.h"
#include "lode/framework/random.h"
#include "lode/framework/storage.h"

namespace lode::internal {
namespace {

uint64_t Mixed(uint64_t digest, uint64_t next) { return Random(digest).Bits(next); }

uint64_t DigestOfOps(const Graph& graph);

struct FieldDigest {
  uint64_t operator()(bool value) const { return value ? 1 : 0; }
  uint64_t operator()(int64_t value) const { return value; }
  uint64_t operator()(double value) const { return std::bit_cast<uint64_t>(value); }
  uint64_t operator()(const std::string& text) const { return Random(0).Split(text).Bits(0); }
  uint64_t operator()(const std::shared_ptr<const Graph>& graph) const {
    return graph != nullptr ? DigestOfOps(*graph) : 0;
  }
  template <class T>
  uint64_t operator()(const std::vector<T>& values) const {
    uint64_t digest = 0;
    for (const T value : values) digest = Mixed(digest, (*this)(value));
    return digest;
  }
};

uint64_t DigestOfOp(const Op& op) {
  Random digest = Random(0).Split(op.name());
  if (op.def().save == nullptr) return digest.Bits(0);
  for (const auto& [name, field] : op.Save()) {
    digest = digest.Split(name).Split(std::visit(FieldDigest(), field));
  }
  return digest.Bits(0);
}

// Follows the values from the sources to the results, so their numbering does not matter.
uint64_t DigestOfResults(const Graph& graph, absl::FunctionRef<uint64_t(int value)> of_source,
                         absl::FunctionRef<uint64_t(const Op&)> of_op) {
  std::vector<uint64_t> digests(graph.values.size());
  for (int v = 0; v < graph.value_count(); ++v) {
    if (graph.values[v].source != Value::kComputed) digests[v] = of_source(v);
  }
  for (const Node& node : graph.nodes) {
    uint64_t digest = of_op(node.op);
    for (const int input : node.inputs) {
      // A state suits its model in any precision.
      const Node* maker = graph.Maker(input);
      if (maker == nullptr || !maker->op.traits().tells_precision)
        digest = Mixed(digest, digests[input]);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) digests[node.outputs[i]] = Mixed(digest, i);
    if (node.op.traits().sets_precision) digests[node.outputs[0]] = digests[node.inputs[0]];
  }
  uint64_t digest = 0;
  for (const int output : graph.outputs) digest = Mixed(digest, digests[output]);
  for (const Graph::Memory& memory : graph.memories) digest = Mixed(digest, digests[memory.next]);
  return digest;
}

uint64_t DigestOfOps(const Graph& graph) {
  const auto of_source = [&](int v) -> uint64_t {
    const Value& value = graph.values[v];
    // Saving may turn a parameter into a constant.
    if (value.source == Value::kCaptured || value.source == Value::kParameter) return 0;
    return Mixed(value.source, value.reads_memory() ? value.index : 0);
  };
  return DigestOfResults(graph, of_source, DigestOfOp);
}

// It is kept with the tensor, so that only the first stream of a model reads all its weights.
uint64_t DigestOfValues(const Tensor& tensor) {
  if (!tensor.defined() || Access::StorageOf(tensor) == nullptr) return 0;
  const std::byte* bytes = Access::Data(tensor);
  const int64_t size = tensor.size() * SizeOf(tensor.dtype());
  const auto make = [&] {
    uint64_t sum = 0;
    for (int64_t at = 0; at < size; at += 4) {
      uint32_t word = 0;
      std::memcpy(&word, bytes + at, 4);
      sum += Mixed(0, static_cast<uint64_t>(at) << 30 | word);
    }
    Buffer form(sizeof(sum));
    *form.data<uint64_t>() = sum;
    return form;
  };
  Storage* storage = Access::StorageOf(tensor);
  Buffer spare;
  return *Storage::Derived(storage->borrowed() ? nullptr : storage, {bytes, {-1, size}}, make,
                           spare)
              .data<uint64_t>();
}

// The latest pairs of parameters and weights that this process has streamed. A model that has been
// trained or reloaded since is still the same model, and may go on from its earlier states.
constinit std::array<std::atomic<uint64_t>, 1024> streamed_weights = {};
constinit std::atomic<size_t> streamed_count = 0;

bool WasStreamed(uint64_t pair) {
  return std::ranges::any_of(streamed_weights, [&](const auto& known) { return known == pair; });
}

void PutDigest(uint64_t digest, std::string& text) {
  text.resize(16);
  for (char& digit : text) {
    digest = std::rotl(digest, 4);
    digit = "0123456789abcdef"[digest % 16];
  }
}

uint64_t DigestIn(const std::string& text) {
  uint64_t digest = 0;
  std::from_chars(text.data(), text.data() + text.size(), digest, 16);
  return digest;
}

[[noreturn]] void OfAnotherModel(const char* what, const std::string& key) {
  throw Error(Text("the state is of a model with other ", what,
                   "; to go on from it all the same, erase \"", key, "\" from its metadata"));
}

}  // namespace

Identity::Identity(const char* kind, const Graph& graph, const Frame& sources)
    : ops_key_(Text(kind, " ops")), weights_key_(Text(kind, " weights")), ops_(DigestOfOps(graph)) {
  if (sources.empty()) return;
  weights_ = DigestOfResults(
      graph, [&](int v) { return DigestOfValues(sources[v]); }, [](const Op& /*op*/) { return 0; });
  for (const Tensor& source : sources) {
    const Origin origin = source.defined() ? Access::OriginOf(source) : Origin();
    if (origin.kind == Origin::kParameter || origin.kind == Origin::kFrozen) {
      parameters_ += Mixed(0, origin.owner);
    }
  }
  if (const uint64_t pair = Mixed(parameters_, weights_); parameters_ != 0 && !WasStreamed(pair)) {
    streamed_weights[streamed_count++ % streamed_weights.size()] = pair;
  }
}

bool Identity::AcceptsWeights(uint64_t weights) const {
  return weights_ == 0 || weights == weights_ || WasStreamed(Mixed(parameters_, weights));
}

void Identity::Stamp(Metadata& state) const {
  PutDigest(ops_, state[ops_key_]);
  if (weights_ == 0) {
    state.erase(weights_key_);
  } else {
    PutDigest(weights_, state[weights_key_]);
  }
}

void Identity::Check(const Metadata& state) const {
  if (const auto ops = state.find(ops_key_); ops != state.end() && DigestIn(ops->second) != ops_)
    OfAnotherModel("ops", ops_key_);
  const auto weights = state.find(weights_key_);
  if (weights != state.end() && !AcceptsWeights(DigestIn(weights->second)))
    OfAnotherModel("weights", weights_key_);
}

bool Identity::Accepts(const Identity& other) const {
  return ops_key_ != other.ops_key_ || (ops_ == other.ops_ && AcceptsWeights(other.weights_));
}

}  // namespace lode::internal
