#include "examples/llama_checkpoint.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "lode/train/program.h"

namespace lode {
namespace {

using nlohmann::json;

// Before a model is built from a file's word, which must then not name more than the file holds.
void CheckSizes(const std::string& name, const LlamaConfig& n, double weights_held) {
  const auto sizes = {n.words, n.layers, n.width, n.feedforward, n.heads, n.kv_heads, n.head_width};
  if (std::min(sizes) < 1 || std::max(sizes) > 1 << 24 || n.head_width % 2 != 0)
    throw Error(name + ": its sizes are not those of a Llama");
  const auto in_layer =
      static_cast<double>(2 * (n.heads + n.kv_heads) * n.head_width + 3 * n.feedforward);
  const double rows = static_cast<double>(n.words) + static_cast<double>(n.layers) * in_layer;
  if (rows * static_cast<double>(n.width) > weights_held)
    throw Error(name + ": its sizes need more weights than the checkpoint holds");
}

// `text` is a config.json. The defaults are Hugging Face's.
LlamaConfig ParseConfig(const std::string& name, const std::string& text,
                        const TensorMap& weights) {
  LlamaConfig n;
  try {
    json all = json::object();
    all.merge_patch(json::parse(text));  // That drops the nulls.
    json rotary = all.value("rope_scaling", json::object());
    rotary.update(all.value("rope_parameters", json::object()));
    const std::string kind = all.value("model_type", "llama");
    if (kind != "llama" && kind != "mistral")
      throw Error(name + ": its model_type is not \"llama\" or \"mistral\"");
    if (all.value("hidden_act", "silu") != "silu")
      throw Error(name + ": its hidden_act is not \"silu\"");
    if (rotary.value("rope_type", rotary.value("type", "default")) != "default")
      throw Error(name + ": it scales its rotary positions, which this example does not");
    n.words = all.at("vocab_size");
    n.layers = all.at("num_hidden_layers");
    n.width = all.at("hidden_size");
    n.feedforward = all.at("intermediate_size");
    n.heads = all.at("num_attention_heads");
    n.kv_heads = all.value("num_key_value_heads", n.heads);
    n.head_width = all.value("head_dim", n.width / std::max<int64_t>(n.heads, 1));
    n.epsilon = all.value("rms_norm_eps", 1e-6);
    n.rotary_base = rotary.value("rope_theta", all.value("rope_theta", 1e4));
    n.tied = all.value("tie_word_embeddings", false);
    if (all.contains("sliding_window")) n.window = all["sliding_window"].get<int64_t>();
  } catch (const json::exception& error) {
    throw Error(name + ": not the config.json of a Llama: " + error.what());
  }
  double held = 0;
  for (const auto& [key, weight] : weights) held += static_cast<double>(weight.size());
  CheckSizes(name, n, held);
  return n;
}

LlamaCheckpoint ReadFolder(const std::filesystem::path& folder) {
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  const std::string config = OrExit(ReadText(folder / "config.json"));
  TensorMap weights = OrExit(LoadTensors(exists(index) ? index : folder / "model.safetensors"));
  // Older checkpoints hold the rates of their rotary positions.
  std::erase_if(weights, [](const auto& entry) { return entry.first.ends_with(".inv_freq"); });
  LlamaCheckpoint checkpoint = {ParseConfig(folder / "config.json", config, weights), weights};
  // Of two tied weights, a file may keep either.
  if (checkpoint.config.tied && weights.contains("lm_head.weight"))
    checkpoint.weights.try_emplace("model.embed_tokens.weight", weights.at("lm_head.weight"));
  if (exists(folder / "tokenizer.model"))
    checkpoint.tokenizer = ReadTokenizer(folder / "tokenizer.model");
  return checkpoint;
}

// llama2.c turns neighbouring rows of a head together, and Hugging Face the two halves.
Tensor InHalves(const Tensor& weight, int64_t head_width) {
  const Tensor pairs = Reshape(weight, {-1, head_width / 2, 2, weight.dim(1)});
  return Reshape(Transpose(pairs, 1, 2), weight.shape());
}

// Seven sizes as int32, and then float32 weights: each kind for all the layers.
LlamaCheckpoint ReadLlama2c(const std::string& path) {
  const std::string file = OrExit(ReadFile(path));
  std::string_view rest = file;
  const auto read = [&](void* to, size_t bytes) {
    if (bytes > rest.size()) throw Error(path + ": not a checkpoint of llama2.c, or one cut short");
    std::memcpy(to, rest.data(), bytes);
    rest.remove_prefix(bytes);
  };
  std::array<int32_t, 7> sizes = {};
  read(sizes.data(), sizeof(sizes));
  const auto [width, feedforward, layers, heads, kv_heads, words, context] = sizes;
  const LlamaConfig n = {.words = std::abs(int64_t{words}),
                         .layers = layers,
                         .width = width,
                         .feedforward = feedforward,
                         .heads = heads,
                         .kv_heads = kv_heads,
                         .head_width = width / std::max(heads, 1),
                         .tied = words > 0};
  CheckSizes(path, n, static_cast<double>(rest.size()) / sizeof(float));

  const auto next = [&](const Shape& shape) {
    return Tensor::Generate<float>(
        shape, [&](absl::Span<float> all) { read(all.data(), all.size() * sizeof(float)); });
  };
  TensorMap weights = {{"model.embed_tokens.weight", next({n.words, n.width})}};
  const int64_t keys = n.kv_heads * n.head_width;
  const std::pair<std::string, Shape> kinds[] = {{"input_layernorm", {n.width}},
                                                 {"self_attn.q_proj", {n.width, n.width}},
                                                 {"self_attn.k_proj", {keys, n.width}},
                                                 {"self_attn.v_proj", {keys, n.width}},
                                                 {"self_attn.o_proj", {n.width, n.width}},
                                                 {"post_attention_layernorm", {n.width}},
                                                 {"mlp.gate_proj", {n.feedforward, n.width}},
                                                 {"mlp.down_proj", {n.width, n.feedforward}},
                                                 {"mlp.up_proj", {n.feedforward, n.width}}};
  for (const auto& [kind, shape] : kinds) {
    for (int64_t i = 0; i < n.layers; ++i) {
      Tensor& weight = weights[absl::StrCat("model.layers.", i, ".", kind, ".weight")] =
          next(shape);
      if (kind.ends_with("q_proj") || kind.ends_with("k_proj"))
        weight = InHalves(weight, n.head_width);
    }
  }
  weights["model.norm.weight"] = next({n.width});
  // A table of sines and cosines follows, and then the output layer unless that is tied.
  const int64_t table = context * n.head_width;
  if (table < 0 || std::ssize(rest) != 4 * (table + (n.tied ? 0 : n.words * n.width)))
    throw Error(path + ": its length is not that of a checkpoint of llama2.c with its sizes");
  rest.remove_prefix(4 * table);
  if (!n.tied) weights["lm_head.weight"] = next({n.words, n.width});
  return {n, weights};
}

LlamaCheckpoint ReadOwn(const std::string& path) {
  TensorMap weights = OrExit(LoadTensors(path));
  std::string tokenizer;
  if (!weights.metadata.contains("config") ||
      !absl::Base64Unescape(weights.metadata["tokenizer"], &tokenizer))
    throw Error(path +
                ": this example did not write it. For Hugging Face's files, give their folder");
  return {ParseConfig(path, weights.metadata["config"], weights), weights,
          Tokenizer(path, tokenizer)};
}

}  // namespace

LlamaCheckpoint ReadLlama(const std::string& path) {
  if (std::filesystem::is_directory(path)) return ReadFolder(path);
  return path.ends_with(".bin") ? ReadLlama2c(path) : ReadOwn(path);
}

Tokenizer ReadTokenizer(const std::string& path) {
  const std::string file = OrExit(ReadFile(path));
  return path.ends_with(".bin") ? Tokenizer::OfLlama2c(path, file) : Tokenizer(path, file);
}

Metadata MetadataOf(const LlamaConfig& n, const Tokenizer& tokenizer) {
  json config = {{"model_type", n.window ? "mistral" : "llama"},
                 {"vocab_size", n.words},
                 {"num_hidden_layers", n.layers},
                 {"hidden_size", n.width},
                 {"intermediate_size", n.feedforward},
                 {"num_attention_heads", n.heads},
                 {"num_key_value_heads", n.kv_heads},
                 {"head_dim", n.head_width},
                 {"rms_norm_eps", n.epsilon},
                 {"rope_theta", n.rotary_base},
                 {"tie_word_embeddings", n.tied}};
  if (n.window) config["sliding_window"] = *n.window;
  return {{"config", config.dump()}, {"tokenizer", absl::Base64Escape(tokenizer.model())}};
}

}  // namespace lode
