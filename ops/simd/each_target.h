// Compiles a source once for each instruction set, and calls the best copy.
//
// Highway reads the whole translation unit again for each target, so what must stand only once goes
// under `#if HWY_ONCE`. Include this before any `-inl.h` header.
#pragma once

#include <type_traits>

#include "lode/ops/simd/targets.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are the names of templates.
// Declares the table for a function template `Name<T>` of each target's namespace.
#define LODE_EXPORT(Name) HWY_EXPORT(Name##F32)
// Defines, in a target's namespace, what `LODE_EXPORT` refers to.
#define LODE_FLOAT32(Name) constexpr auto& Name##F32 = Name<float>
// `Name<T>` to call. Float32 gets the best target that the CPU has. Float64 is for checking rather
// than speed, and gets the baseline. Highway's macro gives a function, or from 1.3 its address.
#define LODE_DISPATCH(Name, T)                  \
  [] {                                          \
    if constexpr (std::is_same_v<T, float>) {   \
      return &*HWY_DYNAMIC_DISPATCH(Name##F32); \
    } else {                                    \
      return &HWY_STATIC_DISPATCH(Name)<T>;     \
    }                                           \
  }()
// For a lambda on vectors that must stay in registers.
#define LODE_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR

// Instantiates the function template `Name` for both float types.
#define LODE_INSTANTIATE(Name)                \
  template decltype(Name<float>) Name<float>; \
  template decltype(Name<double>) Name<double>
// NOLINTEND(bugprone-macro-parentheses)

// The file that the compiler was given: the source itself, or the unit that includes it.
#define HWY_TARGET_INCLUDE __BASE_FILE__
#include <hwy/foreach_target.h>
