#include <cmath>
#include <thread>

#include "lode/lode.h"
#include "tests/data/files.h"

namespace lode::testing {
namespace {

Parameters Model(uint64_t seed, DType dtype = DType::kFloat32) {
  const Parameters p({.seed = seed, .dtype = dtype});
  (p / "out").Add("weight", {3, 2}, init::Normal());
  (p / "out").Add("bias", {3}, init::Uniform(-1, 1));
  (p / "outer" / 0).Add("gain", {}, init::Normal());
  return p;
}

std::string Bytes(const Parameters& p) { return SerializeTensors(p.ToTensors()).value(); }

TEST(Parameters, ScopesShareOneSetAndKeepTheOrderOfDeclaration) {
  const Parameters p = Model(1);
  std::vector<std::string> names;
  for (const Parameter& parameter : p.All()) names.push_back(parameter.name());
  EXPECT_EQ(names, (std::vector<std::string>{"out.weight", "out.bias", "outer.0.gain"}));
  EXPECT_EQ((p / "out").All().size(), 2);
  EXPECT_TRUE((p / "out").Get("bias") == p.Get("out.bias"));
  EXPECT_TRUE((p / "out").ToTensors().contains("weight"));
}

TEST(Parameters, NamesTheMistake) {
  const Parameters p = Model(1);
  EXPECT_ERROR(p.Add("out.bias", {1}, init::Zeros()), "duplicate", "out.bias");
  EXPECT_ERROR(p.Get("out.gain"), "no parameter out.gain");
  EXPECT_ERROR(p / "", "empty");
  EXPECT_ERROR(p.Add("w", {-1, 2}, init::Zeros()), "w: ", "negative");
  EXPECT_ERROR(p.Add("w", {4}, init::XavierNormal()), "w: ", "two axes", "[4]");
  EXPECT_ERROR(p.Add("w", {4}, [](auto&&...) { return Tensor::Zeros({5}); }), "[4]", "[5]");
  EXPECT_ERROR(p.Add("w", Tensor::Zeros({1}, DType::kInt64)), "float32 or float64");
  EXPECT_ERROR(Parameters({.dtype = DType::kInt64}), "int64");
  EXPECT_ERROR((p / "uot").SetFrozen(true), "uot");
  EXPECT_EQ(p.All().size(), 3);
}

TEST(Parameters, InitialValuesDependOnlyOnTheSeedAndTheName) {
  const Parameters alone({.seed = 1});
  const Tensor bias = alone.Add("out.bias", {3}, init::Uniform(-1, 1));
  EXPECT_TRUE(SameBits(bias, Model(1).Get("out.bias")));
  EXPECT_FALSE(SameBits(bias, Model(2).Get("out.bias")));
  EXPECT_FALSE(SameBits(bias, alone.Add("in.bias", {3}, init::Uniform(-1, 1))));
  EXPECT_TRUE(SameBitsOnAnyThreadCount(
      [] { return std::vector<Tensor>{Parameters().Add("w", {300, 200}, init::Normal())}; }));
}

TEST(Parameters, FreezesOneScope) {
  const Parameters p = Model(1);
  (p / "out").SetFrozen(true);
  EXPECT_TRUE(p.Get("out.bias").frozen());
  EXPECT_FALSE(p.Get("outer.0.gain").frozen());
}

TEST(Parameters, LoadsWhatItSaved) {
  const std::string path = TempPath("model");
  ASSERT_OK(Model(1).Save(path, {{"tags", "a b"}}));
  EXPECT_EQ(LoadTensors(path).value().metadata.at("tags"), "a b");
  const Parameters p = Model(2);
  const Tensor before = p.Get("out.bias");
  ASSERT_OK(p.Load(path));
  EXPECT_EQ(Bytes(p), Bytes(Model(1)));
  EXPECT_TRUE(SameBits(before, Model(2).Get("out.bias")));

  const Parameters wide = Model(3, DType::kFloat64);
  ASSERT_OK(wide.LoadFromMemory(ReadFile(path).value()));
  EXPECT_EQ(wide.Get("out.bias").dtype(), DType::kFloat64);
  EXPECT_TRUE(Near(wide.Get("out.bias"), p.Get("out.bias"), 0));
}

TEST(Parameters, AFailedLoadListsEveryFaultAndChangesNothing) {
  TensorMap tensors = Model(2).ToTensors();
  tensors.erase("out.bias");
  tensors["extra"] = Tensor::Zeros({1});
  tensors["outer.0.gain"] = Tensor::Zeros({2});
  const Parameters p = Model(1);
  EXPECT_REFUSED(p.Load(tensors), "missing: out.bias", "unexpected: \"extra\"",
                 "misshapen: outer.0.gain (float32 [2], not float32 [])");
  EXPECT_REFUSED(p.Load(tensors, {.strict = false}), "misshapen");
  EXPECT_REFUSED(p.Load(tensors, {.prefix = "model", .strict = false}), "model.out.weight");
  EXPECT_REFUSED(p.Load(TempPath("absent")), "absent", "No such file");
  EXPECT_EQ(Bytes(p), Bytes(Model(1)));

  tensors.erase("outer.0.gain");
  ASSERT_OK(p.Load(tensors, {.strict = false}));
  EXPECT_TRUE(SameBits(p.Get("out.weight"), Model(2).Get("out.weight")));
  EXPECT_TRUE(SameBits(p.Get("out.bias"), Model(1).Get("out.bias")));
}

TEST(Parameters, LoadsOneScopeIntoAnother) {
  for (const char* prefix : {"out", "out."}) {
    const Parameters head = Parameters() / "head";
    head.Add("weight", {3, 2}, init::Zeros());
    head.Add("bias", {3}, init::Zeros());
    ASSERT_OK(head.Load(Model(1).ToTensors(), {.prefix = prefix}));
    EXPECT_EQ(Bytes(head), Bytes(Model(1) / "out"));
  }
}

TEST(Parameters, ASaveDuringLoadsSeesOneWholeModel) {
  const Parameters p = Model(1);
  const std::string one = Bytes(p);
  const std::string two = Bytes(Model(2));
  std::thread loader([&] {
    for (int i = 0; i < 300; ++i) ASSERT_OK(p.LoadFromMemory(i % 2 == 0 ? two : one));
  });
  for (int i = 0; i < 300; ++i) {
    const std::string seen = Bytes(p);
    EXPECT_TRUE(seen == one || seen == two);
  }
  loader.join();
}

TEST(Checkpoints, MayHoldATiedWeightTwiceOrNameItsTwin) {
  const Parameters p;
  const Parameter table = p.Add("table", {3, 2}, init::Normal());
  p.Add("bias", {2}, init::Zeros());
  const Tensor values = RandomTensor({3, 2}, 1);
  TensorMap file = {{"table", values}, {"head", values * 1}, {"bias", Tensor::Zeros({2})}};
  ASSERT_OK(p.Load(file));
  EXPECT_TRUE(SameBits(table, values));
  file["head"] = values * 2;
  file["other_bias"] = file["bias"];
  EXPECT_REFUSED(p.Load(file), "unexpected", "head", "other_bias");

  file = {{"head", values * 2}, {"bias", Tensor::Zeros({2})}};
  EXPECT_REFUSED(p.Load(file), "missing: table");
  file.metadata["table"] = "head";
  ASSERT_OK(p.Load(file));
  EXPECT_TRUE(SameBits(table, values * 2));
}

TEST(Checkpoints, MayLieInShardsBesideTheirIndex) {
  const Parameters p;
  const Linear linear(p, 3, 2);
  const TensorMap first = {{"weight", RandomTensor({2, 3}, 1)}};
  ASSERT_OK(SaveTensors(TempPath("1.safetensors"), first));
  ASSERT_OK(SaveTensors(TempPath("2.safetensors"), {{"bias", RandomTensor({2}, 2)}}));
  const auto load = [&](const std::string& shard) {
    return p.Load(
        FileWith("\xEF\xBB\xBF{\"metadata\": {\"total_size\": 32},\r\n \"weight_map\": "
                 "{\"weight\": \"1.safetensors\", \"bias\": " +
                     shard + "}}",
                 "m.index.json"));
  };
  ASSERT_OK(load("\"2.safetensors\""));
  EXPECT_TRUE(SameBits(p.Get("weight"), first.at("weight")));
  EXPECT_REFUSED(load("\"1.safetensors\""), "m.index.json", "\"bias\"", "no such tensor");
  EXPECT_REFUSED(load("\"3.safetensors\""), "3.safetensors", "No such file");
  EXPECT_REFUSED(load("\"../2.safetensors\""), "beside the index");
  EXPECT_REFUSED(load("7"), "beside the index");
  EXPECT_REFUSED(load(""), "not valid JSON");
  EXPECT_REFUSED(p.Load(FileWith("[1]", "m.index.json")), "weight_map");
}

TEST(Init, HasTheStatedMeanAndVariance) {
  struct Case {
    Initializer initializer;
    double mean;
    double variance;
  };
  // Fan-in 150 and fan-out 600.
  for (const Case& c : std::vector<Case>{{init::Constant(3), 3, 0},
                                         {init::Uniform(1, 4), 2.5, 0.75},
                                         {init::Normal(0.5), 0, 0.25},
                                         {init::XavierUniform(), 0, 2.0 / 750},
                                         {init::XavierNormal(2), 0, 8.0 / 750},
                                         {init::KaimingUniform(), 0, 2.0 / 150},
                                         {init::KaimingNormal(1), 0, 1.0 / 150}}) {
    const std::vector<double> values = Values(Parameters().Add("w", {200, 50, 3}, c.initializer));
    double sum = 0;
    double squares = 0;
    for (const double value : values) {
      sum += value - c.mean;
      squares += (value - c.mean) * (value - c.mean);
    }
    // Four standard errors.
    EXPECT_NEAR(sum / 30000, 0, 4 * std::sqrt(c.variance / 30000));
    EXPECT_NEAR(squares / 30000, c.variance, 4 * c.variance * std::sqrt(2.0 / 30000));
  }
  EXPECT_ERROR(init::Uniform(2, 1), "init::Uniform");
  EXPECT_ERROR(init::Normal(-1), "init::Normal");
}

TEST(Init, OrthogonalHasOrthonormalRowsOrColumns) {
  for (const Shape& shape : {Shape{70, 60}, Shape{3, 2, 4}, Shape{5, 5}, Shape{0, 3}}) {
    const std::vector<double> w = Values(init::Orthogonal(2)(shape, DType::kFloat64, Random(1)));
    const bool tall = shape.rows() >= shape.cols();
    const auto at = [&](int64_t line, int64_t k) {
      return tall ? w[k * shape.cols() + line] : w[line * shape.cols() + k];
    };
    const int64_t lines = std::min(shape.rows(), shape.cols());
    for (int64_t i = 0; i < lines; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        double dot = 0;
        for (int64_t k = 0; k < std::ssize(w) / lines; ++k) dot += at(i, k) * at(j, k);
        ASSERT_NEAR(dot, i == j ? 4 : 0, 1e-12) << shape;
      }
    }
  }
}

}  // namespace
}  // namespace lode::testing
