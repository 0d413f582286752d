// The n-th derivative of each basis of bases.h, as another basis. They stand apart so that a run-time
// order costs the first-order loops nothing.
#pragma once

#include "bases.h"

namespace fckan::FCKAN_ISA {

constexpr int kOrders = kMaxDerivative + 2;  // the value, each derivative, and the highest one's slope

constexpr Real kBinomial[kOrders][kOrders] = {{1},          {1, 1},          {1, 2, 1},
                                              {1, 3, 3, 1}, {1, 4, 6, 4, 1}, {1, 5, 10, 10, 5, 1}};

template <class Number>
FCKAN_INLINE Number power(Number base, int exponent) {
  Number result = Number{} + 1;
  while (exponent--) result *= base;
  return result;
}

// The n-th derivative of a product, from those of its factors: Leibniz's rule.
FCKAN_INLINE Vec of_product(const Vec* a, const Vec* b, int n) {
  Vec sum = a[0] * b[n];
  FCKAN_UNROLL
  for (int k = 1; k < kOrders; ++k)
    if (k <= n) sum += kBinomial[n][k] * a[k] * b[n - k];
  return sum;
}

// The n-th derivative of tanh, for n from 1 to `kOrders`.
FCKAN_INLINE Vec of_tanh(const Tanh& tanh, int n) {
  static constexpr Polynomial<3> kInSlope[kOrders] = {
      {{1}}, {{-2}}, {{4, -6}}, {{-8, 24}}, {{16, -120, 120}}, {{-32, 480, -720}}};
  return (n % 2 ? tanh.slope : tanh.slope * tanh.value) * kInSlope[n - 1](tanh.slope);
}

// An angle whose sine and cosine are the n-th derivatives of this one's.
FCKAN_INLINE Angle quarter_turns(Angle angle, int n) {
  if (n & 1) angle = {angle.cos, -angle.sin};
  return n & 2 ? Angle{-angle.sin, -angle.cos} : angle;
}

// A basis whose order the compiler knows, so that it unrolls the loops and drops what is not read.
template <class Basis, int Order>
struct AtOrder {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    settings.derivative = Order;
    Basis::at(x, settings, emit);
  }
};

// Hermite's recurrence.
FCKAN_INLINE Point of_gaussian_bump(Vec u, int n) {
  u = clamp(u, -kGaussianBumpReach, kGaussianBumpReach);
  const Vec bell = exp2(-kLog2E, u * u);
  Point bump = {bell, -2 * u * bell};
  for (int k = 1; k <= n; ++k) bump = {bump.slope, -2 * (u * bump.slope + Real(k) * bump.value)};
  return bump;
}

FCKAN_INLINE Point of_switch_bump(Vec u, int n) {
  const Tanh tanh(u);
  return {of_tanh(tanh, n + 1), of_tanh(tanh, n + 2)};
}

template <Point Bump(Vec, int)>
struct RadialDerivative {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    const Real sharpness = settings.grid[0], gain = power(sharpness, settings.derivative);
    for (int g = 0; g < settings.coefficients; ++g) {
      const Point bump = Bump((x - settings.grid[g + 1]) * sharpness, settings.derivative);
      emit(g, bump.value * gain, bump.slope * (gain * sharpness));
    }
  }
};

template <Real Weight(int)>
struct OrthogonalDerivative {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    const int last = settings.derivative + 1;
    const Tanh tanh(x);
    Vec t[kOrders] = {tanh.value}, polynomials[2][kOrders] = {{splat(1)}, {tanh.value}};
    for (int k = 1; k <= last; ++k) polynomials[1][k] = t[k] = of_tanh(tanh, k);
    emit(0, Vec{}, Vec{});
    for (int n = 1;; ++n) {
      Vec *current = polynomials[n % 2], *previous = polynomials[1 - n % 2];
      emit(n, current[last - 1], current[last]);
      if (n + 1 == settings.coefficients) return;
      const Real w = Weight(n);
      FCKAN_UNROLL
      for (int k = 0; k < kOrders; ++k) {
        if (k > last) break;
        const Vec product = of_product(t, current, k);
        previous[k] = product + w * (product - previous[k]);
      }
    }
  }
};

struct FourierDerivative {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, const Emit& emit) {
    Fourier::at(x, settings, [&](int g, Vec value, Vec slope) FCKAN_LAMBDA {
      // Two more derivatives multiply a wave by minus its squared frequency.
      const Real frequency = g / 2 + 1, twice = -frequency * frequency;
      const Real gain = power(twice, settings.derivative / 2);
      if (settings.derivative % 2) return emit(g, gain * slope, gain * twice * value);
      emit(g, gain * value, gain * slope);
    });
  }
};

}  // namespace fckan::FCKAN_ISA
