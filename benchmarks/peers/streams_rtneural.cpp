// RTNeural's side of streams.cc, with its compile-time API. Its argument is the folder.
#include <RTNeural/RTNeural.h>

#include <fstream>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "benchmarks/pushes.h"

namespace {

using namespace RTNeural;
using namespace RTNeural::torch_helpers;

template <class Model>
void Time(const char* name, Model& model) {
  lode::benchmarks::TimePushes(name, 8000, 64, 1, [&](const float* x) {
    static volatile float y;
    for (int i = 0; i < 64; ++i) y = model.forward(x + i);
    return y;
  });
}

template <class Cell, bool kLstm>
void Small(const std::string& name, const nlohmann::json& weights) {
  const auto model =
      std::make_unique<ModelT<float, 1, 1, Cell, DenseT<float, Cell::out_size, 1>>>();
  if constexpr (kLstm) {
    loadLSTM<float>(weights, name + ".cell.", model->template get<0>());
  } else {
    loadGRU<float>(weights, name + ".cell.", model->template get<0>());
  }
  loadDense<float>(weights, name + ".out.", model->template get<1>());
  model->reset();
  Time(name.c_str(), *model);
}

#if RTNEURAL_USE_XSIMD
using Part = xsimd::simd_type<float>;
constexpr int kParts = 16 / Part::size;
using Row = Part[kParts];
using Sample = Part[1];
float First(const Sample& sample) { return sample[0].get(0); }
#else
constexpr int kParts = 16;
using Row = Eigen::Matrix<float, 16, 1>;
using Sample = Eigen::Matrix<float, 1, 1>;
float First(const Sample& sample) { return sample[0]; }
#endif

// `ModelT` has no residual connection, so this chains its layers by hand.
template <int... kLayers>
struct WaveNet {
  template <int kLayer>
  struct Layer {
    Conv1DT<float, 16, 16, 3, 1 << kLayer> conv;
    TanhActivationT<float, 16> tanh;
    DenseT<float, 16, 16> mix;

    void Load(const nlohmann::json& weights) {
      loadConv1D<float>(weights, "wavenet." + std::to_string(kLayer) + ".conv.", conv);
      loadDense<float>(weights, "wavenet." + std::to_string(kLayer) + ".mix.", mix);
      conv.reset();
    }
    void Add(Row& x) {
      conv.forward(x);
      tanh.forward(conv.outs);
      mix.forward(tanh.outs);
      for (int i = 0; i < kParts; ++i) x[i] += mix.outs[i];
    }
  };

  explicit WaveNet(const nlohmann::json& weights) {
    loadDense<float>(weights, "wavenet.in.", in);
    loadDense<float>(weights, "wavenet.out.", out);
    (std::get<kLayers>(layers).Load(weights), ...);
  }
  float forward(const float* sample) {
    Sample dry;
    dry[0] = *sample;
    in.forward(dry);
    Row x;
    for (int i = 0; i < kParts; ++i) x[i] = in.outs[i];
    (std::get<kLayers>(layers).Add(x), ...);
    out.forward(x);
    return First(out.outs);
  }

  DenseT<float, 1, 16> in;
  std::tuple<Layer<kLayers>...> layers;
  DenseT<float, 16, 1> out;
};

}  // namespace

int main(int /*argc*/, char** argv) {
  std::ifstream file(std::string(argv[1]) + "/weights.json");
  const nlohmann::json weights = nlohmann::json::parse(file);
  Small<LSTMLayerT<float, 1, 16>, true>("lstm16", weights);
  Small<LSTMLayerT<float, 1, 32>, true>("lstm32", weights);
  Small<GRULayerT<float, 1, 24>, false>("gru24", weights);
  Time("wavenet", *std::make_unique<WaveNet<0, 1, 2, 3, 4, 5, 6, 7, 8, 9>>(weights));
}
