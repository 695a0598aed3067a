// With WRONG defined this must not compile, and each comment names what the compiler must say.
#include "lode/lode.h"

namespace lode {

struct SoundOp {
  static constexpr OpTraits kTraits = {.name = "Sound"};
  void Infer(Rule& rule) const { rule.Elementwise(); }
  template <class T>
  void Forward(const Kernel<T>& /*k*/) const {}
};

#ifdef WRONG
struct NoConst : SoundOp {  // says: Backward must be
  template <class T>
  void Backward(const Kernel<T>& k);
};
struct FinalWithNoConst final : SoundOp {  // says: Backward must be
  template <class T>
  void Backward(const Kernel<T>& k);
};
struct ChangesItsKernel : SoundOp {  // says: Backward must be
  template <class T>
  void Backward(Kernel<T>& k) const;
};
struct OnlyFloat32 : SoundOp {  // says: Backward must be
  void Backward(const Kernel<float>& k) const;
};
class Private : public SoundOp {  // says: Backward must be
  template <class T>
  void Backward(const Kernel<T>& k) const;
};
struct CopiesItsVisitor : SoundOp {  // says: Fields must be
  void Fields(FieldVisitor visit);
};
struct SlidesFromNowhere : SoundOp {  // says: Slide must be
  Reach InTime(absl::Span<const Shape> shapes) const;
  template <class T>
  void Slide(const Kernel<T>& k) const;
};
struct TemplateTangent : SoundOp {  // says: Tangent must be
  template <class T>
  Tensor Tangent(const Kernel<T>& k) const;
};

void RegisterWrongOps() {
  RegisterOp<NoConst>();
  RegisterOp<FinalWithNoConst>();
  RegisterOp<ChangesItsKernel>();
  RegisterOp<OnlyFloat32>();
  RegisterOp<Private>();
  RegisterOp<CopiesItsVisitor>();
  RegisterOp<SlidesFromNowhere>();
  RegisterOp<TemplateTangent>();
}
#endif

void RegisterSoundOp() { RegisterOp<SoundOp>(); }

}  // namespace lode
