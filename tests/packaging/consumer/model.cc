// A user's code: it trains a small tagger and prints a digest of the weights.

#include <functional>
#include <iostream>

#include "lode/lode.h"

namespace {

using namespace lode;

bool Learns(DType dtype, Precision precision = Precision::kFloat32) {
  const Parameters parameters({.seed = 1, .dtype = dtype});
  const Parameter table = parameters.Add("table", {50, 24}, init::Orthogonal());
  const Lstm lstm(parameters / "lstm", 24, 20, {.bidirectional = true});
  const Gru gru(parameters / "gru", 40, 17);
  const Linear out(parameters / "out", 17, 3);
  parameters.SetPrecision(precision);
  Adam adam(parameters, {.learning_rate = 0.03});

  const Tensor words = Ragged<int64_t>({{4, 8, 15}, {16}, {}, {23, 42}});
  const Tensor tags = Ragged<int64_t>({{0, 1, 2}, {1}, {}, {2, 0}});
  const auto loss = [&] {
    const Tensor states = lstm(Dropout(Lookup(table, words), 0.1)).output;
    return Mean(CrossEntropy(out(gru(states).output), tags));
  };
  for (int step = 0; step < 40; ++step) {
    Tape tape;
    adam.Step(tape.Backward(loss()));
  }
  const std::string weights = SerializeTensors(parameters.ToTensors()).value();
  std::cout << "Lode " << kVersion << ", " << dtype
            << (precision == Precision::kFloat32 ? "" : " in " + AbslUnparseFlag(precision)) << ": "
            << std::hash<std::string>()(weights) << '\n';
  return Cast(loss(), DType::kFloat64).Item<double>() < 0.05;
}

}  // namespace

bool TrainModels() {
  return Learns(DType::kFloat32) && Learns(DType::kFloat32, Precision::kBfloat16) &&
         Learns(DType::kFloat32, Precision::kInt8) && Learns(DType::kFloat64);
}
