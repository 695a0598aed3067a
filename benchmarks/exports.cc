// For exports.py: writes recurrent layers and a cell of the user's as ONNX files, into a folder.
#include <string>
#include <vector>

#include "lode/lode.h"
#include "lode/serve/onnx.h"
#include "lode/train/program.h"

namespace lode::benchmarks {
namespace {

template <class Model>
void Export(const std::string& stem, const Parameters& p, int64_t width, const Model& model) {
  const Tensor example = Tensor::Zeros({1, width}).WithLoD(LoD::FromLengths({{1}}));
  OrExit(SaveOnnx(Compile(p, model, example), stem + "-" + std::to_string(width) + ".onnx"));
}

void Run(const std::vector<std::string>& arguments) {
  const std::string& folder = arguments.at(0);
  for (const int64_t width : {32, 128}) {
    const Parameters p;
    const Lstm lstm(p / "lstm", width, width);
    const Gru gru(p / "gru", width, width);
    const Linear gates(p / "gates", 2 * width, 4 * width);
    Export(folder + "/LSTM-layer", p, width, [&](const Tensor& x) { return lstm(x).output; });
    Export(folder + "/GRU-layer", p, width, [&](const Tensor& x) { return gru(x).output; });
    Export(folder + "/LSTM-cell", p, width, [&](const Tensor& x) {
      const auto cell = [&](Step& step) {
        const StepMemory h = step.Memory(width);
        const StepMemory c = step.Memory(width);
        const std::vector<Tensor> gate = Split(gates(Concat({step.Input(x), h.previous()})), 4);
        const Tensor kept = Sigmoid(gate[1]) * c.previous() + Sigmoid(gate[0]) * Tanh(gate[2]);
        const Tensor next = Sigmoid(gate[3]) * Tanh(kept);
        c.Update(kept);
        h.Update(next);
        step.Output(next);
      };
      return DynamicRnn(x.lod(), cell).outputs[0];
    });
  }
}

}  // namespace
}  // namespace lode::benchmarks

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "exports FOLDER", lode::benchmarks::Run);
}
