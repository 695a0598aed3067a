// From samples to spectra, and back.
#include <utility>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using internal::Op;

TEST(Spectra, GiveTheSamplesOfWholeHopsBack) {
  const std::vector<int64_t> lengths = {20'011, 0, 5, 961};
  const Tensor x = RandomTensor({20'977}, 1).WithLoD(LoD::FromLengths({lengths}));
  for (const auto& [size, hop] : {std::pair(960, 480), {512, 128}, {33, 11}, {202, 101}, {64, 1}}) {
    std::vector<int64_t> kept = lengths;
    for (int64_t& length : kept) length -= length % hop;
    const Tensor expected =
        SequenceSlice(x, Tensor::Zeros({4}, DType::kInt64), Tensor::From<int64_t>(kept));
    for (const Tensor& taper : {Tensor(), Sqrt(HannWindow(size)), Tensor::Full({size}, 1)}) {
      const SpectrumOptions frames = {.size = size, .hop = hop, .taper = taper, .pad = true};
      EXPECT_TRUE(Near(InverseSpectrum(Spectrum(x, frames), frames), expected)) << size;
    }
  }
}

TEST(Spectra, GiveWholeHopsBackIfTheyDoNotDivideTheSize) {
  const SpectrumOptions frames = {.size = 400, .hop = 160, .pad = true};
  for (const auto& [length, kept] :
       {std::pair(160, 160), {1600, 1600}, {1679, 1600}, {1680, 1760}}) {
    const Tensor x = RandomTensor({length}, 1).WithLoD(LoD::FromLengths({{length}}));
    EXPECT_TRUE(
        Near(InverseSpectrum(Spectrum(x, frames), frames), SequenceExtend(x, 0, kept - length)));
  }
}

TEST(Spectra, GiveZeroWhereNoWindowReaches) {
  const Tensor x = Ragged<float>({{1, 2, 3, 4, 5, 6}});
  const SpectrumOptions frames = {.size = 4, .hop = 2};
  EXPECT_TRUE(Holds(InverseSpectrum(Spectrum(x, frames), frames), {0, 2, 3, 4, 5, 6}));
  const Tensor z = Spectrum(x, frames);
  EXPECT_ERROR(InverseSpectrum(z, {.size = 8, .hop = 2}), "InverseSpectrum", "[2, 3, 2]", "[5, 2]");
  EXPECT_ERROR(InverseSpectrum(z, {.size = 4, .hop = 5}), "gaps");
  EXPECT_ERROR(Spectrum(x, {.size = 4, .hop = 2, .taper = HannWindow(3)}), "the taper is [3]");
  EXPECT_ERROR(Spectrum(x, {.size = 4, .hop = 2, .window = 3, .taper = HannWindow(4)}), "not both");
}

// Released files hold the second form, in their derivatives.
TEST(Spectra, OfPowerHaveTangentsWithOneOperandOrTwo) {
  const Op power = Op::Load("PowerSpectrum", {{"size", int64_t{7}}, {"hop", int64_t{2}}});
  const auto apply = [&](const std::vector<Tensor>& v) { return internal::Run(power, v)[0]; };
  const Tensor x = RandomTensor({19}, 1, DType::kFloat64).WithLoD(LoD::FromLengths({{11, 0, 8}}));
  EXPECT_TRUE(CheckGradient(apply, {x}, {.tangents = true}));
  EXPECT_TRUE(CheckGradient(apply, {x, Cos(x)}, {.tangents = true}));
}

}  // namespace
}  // namespace lode::testing
