// The Llama example, as its user would run it.
#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "examples/llama_model.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

template <class T>
std::string RawBytes(absl::Span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// One small model, with its sub-words, in the forms that other programs save.
class LlamaFiles : public ::testing::Test {
 protected:
  static constexpr int64_t kWords = 259 + 3;

  LlamaFiles() {
    std::string pieces = RawBytes<int32_t>({6});
    for (int64_t id = 0; id < kWords; ++id) {
      const std::string piece = PieceOf(id);
      pieces += RawBytes<float>({-static_cast<float>(id)}) +
                RawBytes<int32_t>({static_cast<int32_t>(piece.size())}) + piece;
    }
    FileWith(pieces, "pieces.bin");
    // Only letters are likely.
    const Tensor ids = Unsqueeze(Arange(kWords), 1);
    const Parameter out = p_.Get("lm_head.weight");
    out.Assign(out * Cast(GreaterEqual(ids, 3 + 'a') * LessEqual(ids, 3 + 'z'), DType::kFloat32));
    for (const char* name : {"0.self_attn.q_proj", "0.self_attn.k_proj", "1.self_attn.q_proj"}) {
      const Parameter weight = p_.Get(absl::StrCat("model.layers.", name, ".weight"));
      weight.Assign(4 * weight);
    }
  }

  static std::string PieceOf(int64_t id) {
    const std::vector<std::string> named = {"<unk>", "\n<s>\n", "\n</s>\n", " ", "é", " é"};
    return id < 3 ? named[id] : id < 259 ? absl::StrFormat("<0x%02X>", id - 3) : named[id - 256];
  }

  // What greedy decoding gives after " é" and the byte "x".
  std::string Expected() const {
    std::vector<int64_t> text = {1, 261, 3 + 'x'};
    std::string letters = "éx";
    for (int i = 0; i < 30; ++i) {
      text.push_back(Argmax(llama_(Ragged<int64_t>({text}))).data<int64_t>().back());
      letters += static_cast<char>(text.back() - 3);
    }
    return letters + "\n";
  }
  static std::string Command(const std::string& checkpoint) {
    return "examples/llama --tokenizer=$T/pieces.bin --temperature=0 --tokens=30 --prompt=éx "
           "--checkpoint=$T/" +
           checkpoint;
  }

  const Parameters p_;
  const Llama llama_{p_,
                     {.words = kWords, .layers = 2, .width = 24, .feedforward = 20, .tied = false}};
};

TEST_F(LlamaFiles, OfHuggingFaceGiveTheModelsText) {
  Output("mkdir -p $T/hf");
  const std::string config = R"({"vocab_size": 262, "num_hidden_layers": 2, "hidden_size": 24,
      "intermediate_size": 20, "num_attention_heads": 4, "num_key_value_heads": 2,
      "rms_norm_eps": 1e-5, "rope_scaling": )";
  FileWith(config + "null}", "hf/config.json");
  ASSERT_OK(p_.Save(TempPath("hf/model.safetensors")));
  EXPECT_EQ(Output(Command("hf")), Expected());

  EXPECT_TRUE(Fails("examples/llama --checkpoint=$T/hf", {"--tokenizer"}));
  EXPECT_TRUE(Fails(Command("hf/model.safetensors"), {"give their folder"}));
  FileWith(config + R"({"rope_type": "llama3"}})", "hf/config.json");
  EXPECT_TRUE(Fails(Command("hf"), {"config.json", "scales its rotary positions"}));
  FileWith(config + R"(null, "head_dim": 4000000})", "hf/config.json");
  EXPECT_TRUE(Fails(Command("hf"), {"config.json", "more weights"}));
}

TEST_F(LlamaFiles, OfLlama2cGiveTheModelsText) {
  std::string file = RawBytes<int32_t>({24, 20, 2, 4, 2, -kWords, 5});
  const auto add = [&](const std::string& name) {
    Tensor weight = p_.Get(name + ".weight");
    if (name.ends_with("q_proj") || name.ends_with("k_proj"))
      weight = Transpose(Reshape(weight, {-1, 2, 3, 24}), 1, 2);
    file += RawBytes(weight.data<float>());
  };
  add("model.embed_tokens");
  for (const char* kind : {"input_layernorm", "self_attn.q_proj", "self_attn.k_proj",
                           "self_attn.v_proj", "self_attn.o_proj", "post_attention_layernorm",
                           "mlp.gate_proj", "mlp.down_proj", "mlp.up_proj"}) {
    for (const int layer : {0, 1}) add(absl::StrCat("model.layers.", layer, ".", kind));
  }
  add("model.norm");
  file += RawBytes<float>(std::vector<float>(30));
  add("lm_head");
  FileWith(file, "model.bin");
  EXPECT_EQ(Output(Command("model.bin")), Expected());

  FileWith(file.substr(0, file.size() - 4), "model.bin");
  EXPECT_TRUE(Fails(Command("model.bin"), {"model.bin", "length"}));
  FileWith(file, "model.bin");
  EXPECT_TRUE(
      Fails("truncate -s 100 $T/pieces.bin; " + Command("model.bin"), {"pieces.bin", "cut short"}));
}

TEST(Llama, LearnsATextAndGoesOnWithItFromItsFile) {
  std::string text;
  for (int i = 0; i < 40; ++i) text += "Über the hills,\n  and far away.\n";
  FileWith(text, "song.txt");
  const std::string sampling = " --temperature=0 --tokens=20 --prompt='Über the' --threads=1";
  const std::string trained = Output(
      "examples/llama --text=$T/song.txt --model=$T/song --epochs=25 --context=16 --words=290" +
      sampling);
  EXPECT_THAT(trained, StartsWith("bits per byte: "));
  const std::string loaded = Output("examples/llama --checkpoint=$T/song" + sampling);
  EXPECT_THAT(loaded, StartsWith("Über the hills,\n  and far away.\n"));
  EXPECT_THAT(trained, HasSubstr(loaded));
  EXPECT_TRUE(Fails("examples/llama", {"--text", "--checkpoint"}));
  EXPECT_TRUE(
      Fails("echo short >$T/short; examples/llama --text=$T/short", {"short", "1,000 bytes"}));
}

}  // namespace
}  // namespace lode::testing
