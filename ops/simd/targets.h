// The instruction sets that kernels are compiled for. Include it before any of Highway.
#pragma once

// Vectors of SVE and RVV cannot be put in arrays, and the other two add nothing that we use.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are the names of templates.
// Declares the table for a function template `Name<T>` of each target's namespace.
#define LODE_EXPORT(Name) HWY_EXPORT(Name##F32)
// Defines, in a target's namespace, what `LODE_EXPORT` refers to.
#define LODE_FLOAT32(Name) constexpr auto& Name##F32 = Name<float>
// `Name<T>` to call. Float32 gets the best target that the CPU has. Float64 is for checking rather
// than speed, and gets the baseline.
#define LODE_DISPATCH(Name, T)                 \
  [] {                                         \
    if constexpr (std::is_same_v<T, float>) {  \
      return &HWY_DYNAMIC_DISPATCH(Name##F32); \
    } else {                                   \
      return &HWY_STATIC_DISPATCH(Name)<T>;    \
    }                                          \
  }()
// Instantiates the function template `Name` for both float types.
#define LODE_INSTANTIATE(Name)                \
  template decltype(Name<float>) Name<float>; \
  template decltype(Name<double>) Name<double>
// NOLINTEND(bugprone-macro-parentheses)
