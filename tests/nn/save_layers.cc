// Writes one layer of each kind, and their outputs, for load_in_pytorch.py.
#include <iostream>

#include "lode/lode.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const lode::Parameters p;
  const lode::RecurrentOptions deep = {.layers = 2, .bidirectional = true};
  const lode::Tensor x =
      lode::Embedding(p / "embed", 9, 6)(lode::Ragged<int64_t>({{3, 1, 4, 1, 5}}));
  const lode::TensorMap outputs = {
      {"linear", lode::Linear(p / "linear", 6, 4)(x)},
      {"rnn", lode::Rnn(p / "rnn", 6, 4, deep)(x).output},
      {"lstm", lode::Lstm(p / "lstm", 6, 4, deep)(x).output},
      {"gru", lode::Gru(p / "gru", 6, 4, deep)(x).output},
      {"conv", lode::Convolution(p / "conv", 6, 4, 3)(x)},
      {"norm", lode::LayerNormalization(p / "norm", 6)(x)},
      {"attention", lode::MultiHeadAttention(p / "attention", 6, 2)(x)},
  };
  absl::Status status = p.Save(argv[1]);
  status.Update(lode::SaveTensors(argv[2], outputs));
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
