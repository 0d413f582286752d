// The bases whose curves are all evaluated at every point. Each calls `emit(g, value, slope)` for each
// coefficient of one input, at a vector of points; the compiler drops the slopes where nothing reads them.
#pragma once

#include "math.h"

namespace fckan::FCKAN_ISA {

struct BasisSettings {
  int coefficients;
  const Real* grid;  // this input's row
};

// `x` times a gate that rises from 0 to 1.
template <class Gate>
struct Gated {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings, const Emit& emit) {
    const Gate gate(x);
    emit(0, x * gate.value, x * gate.slope + gate.value);
  }
};

using SiLU = Gated<Sigmoid>;
using GELU = Gated<Normal>;

constexpr Real kGaussianBumpReach = 9.38243;  // where exp2 gives 0 in single precision

FCKAN_INLINE Point gaussian_bump(Vec u) {
  u = clamp(u, -kGaussianBumpReach, kGaussianBumpReach);
  const Vec value = exp2(-kLog2E, u * u);
  return {value, -2 * u * value};
}

FCKAN_INLINE Point switch_bump(Vec u) {
  const Tanh tanh(u);
  return {tanh.slope, -2 * tanh.value * tanh.slope};
}

template <Point Bump(Vec)>
struct Radial {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    const Real sharpness = settings.grid[0];
    for (int g = 0; g < settings.coefficients; ++g) {
      const Point bump = Bump((x - settings.grid[g + 1]) * sharpness);
      emit(g, bump.value, bump.slope * sharpness);
    }
  }
};

// P[n + 1] = (1 + w) · t · P[n] - w · P[n - 1], with w = Weight(n).
constexpr Real chebyshev_weight(int) { return 1; }
constexpr Real legendre_weight(int n) { return Real(n) / (n + 1); }

template <Real Weight(int)>
struct Orthogonal {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    const Tanh t(x);
    Point previous = {splat(1), Vec{}}, current = {t.value, t.slope};
    emit(0, previous.value, previous.slope);
    for (int n = 1; n < settings.coefficients; ++n) {
      emit(n, current.value, current.slope);
      const Real w = Weight(n);
      const Point product = {t.value * current.value, t.slope * current.value + t.value * current.slope};
      const Point next = {product.value + w * (product.value - previous.value),
                          product.slope + w * (product.slope - previous.slope)};
      previous = current;
      current = next;
    }
  }
};

struct Fourier {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    const Angle step = Angle::of(x);
    Angle angle = step;
    for (int n = 1; 2 * n <= settings.coefficients; ++n) {
      emit(2 * n - 2, angle.cos, Real(-n) * angle.sin);
      emit(2 * n - 1, angle.sin, Real(n) * angle.cos);
      angle = {angle.sin * step.cos + angle.cos * step.sin, angle.cos * step.cos - angle.sin * step.sin};
    }
  }
};

}  // namespace fckan::FCKAN_ISA
