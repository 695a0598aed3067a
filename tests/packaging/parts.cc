// A user's program on the package's further libraries. It leaves a model for the other checks.
#include "lode/audio/audio.h"
#include "lode/lode.h"
#include "lode/serve/onnx.h"

int main() {
  using namespace lode;
  const Parameters parameters;
  const Gru gru(parameters, 1, 1);
  const Tensor dry = Ragged<float>({{0.5, -0.25, 0}});
  const Function amp =
      Compile(parameters, [&](const Tensor& x) { return gru(Unsqueeze(x, 1)).output; }, dry);
  const bool written = amp.Save("amp.safetensors").ok() && SaveOnnx(amp, "amp.onnx").ok() &&
                       WriteAudio("wet.wav", {amp(dry), 8000}).ok();
  return written ? 0 : 1;
}
