// The higher derivatives of each basis of bases.h. They are separate so that the first-order loops do not pay
// for an order that is only known at run time. Each calls `emit(g, d)` with `d[k]` set for k up to `last`,
// which is at least 1.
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

// Call `body(k)` for k from `first` to `last`, in a loop that unrolls and so keeps arrays in registers.
template <class Body>
FCKAN_INLINE void for_orders(int first, int last, const Body& body) {
  FCKAN_UNROLL
  for (int k = first; k < kOrders; ++k)
    if (k <= last) body(k);
}

// Every derivative of a gate at `x`.
FCKAN_INLINE void of_gate(const Sigmoid& sigmoid, Vec, Vec* d) {
  const Vec spread = sigmoid.slope, tilted = spread * (1 - 2 * sigmoid.value);
  d[0] = sigmoid.value, d[1] = spread, d[2] = tilted, d[3] = spread * (1 - 6 * spread);
  d[4] = tilted * (1 - 12 * spread), d[5] = spread * (1 - spread * (30 - 120 * spread));
}

// Past the density, the derivatives follow by Hermite's recurrence.
FCKAN_INLINE void of_gate(const Normal& normal, Vec x, Vec* d) {
  d[0] = normal.value, d[1] = normal.slope;
  for_orders(2, kOrders, [&](int k) FCKAN_LAMBDA { d[k] = -x * d[k - 1] - Real(k - 2) * d[k - 2]; });
}

// The n-th derivative of x·g is x·g⁽ⁿ⁾ + n·g⁽ⁿ⁻¹⁾.
template <class Gate>
struct GatedDerivatives {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings, int last, const Emit& emit) {
    Vec gate[kOrders];
    of_gate(Gate(x), x, gate);
    Vec d[kOrders] = {x * gate[0]};
    for_orders(1, last, [&](int k) FCKAN_LAMBDA { d[k] = x * gate[k] + Real(k) * gate[k - 1]; });
    emit(0, d);
  }
};

using SiLUDerivatives = GatedDerivatives<Sigmoid>;
using GELUDerivatives = GatedDerivatives<Normal>;

// The derivatives of exp(-u²), by Hermite's recurrence. Here and below they are taken by `x = u / rate`.
FCKAN_INLINE void of_gaussian_bump(Vec u, Real rate, int last, Vec* d) {
  u = clamp(u, -kGaussianBumpReach, kGaussianBumpReach);
  const Vec tilt = -2 * rate * u;
  d[0] = exp2(-kLog2E, u * u), d[1] = tilt * d[0];
  for_orders(2, last,
             [&](int k) FCKAN_LAMBDA { d[k] = tilt * d[k - 1] - 2 * (k - 1) * rate * rate * d[k - 2]; });
}

FCKAN_INLINE void of_switch_bump(Vec u, Real rate, int last, Vec* d) {
  const Tanh tanh(u);
  for_orders(0, last, [&](int k) FCKAN_LAMBDA { d[k] = power(rate, k) * of_tanh(tanh, k + 1); });
}

template <void Bump(Vec, Real, int, Vec*)>
struct RadialDerivatives {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, int last, const Emit& emit) {
    const Real sharpness = settings.grid[0];
#pragma GCC unroll 2
    for (int g = 0; g < settings.coefficients; ++g) {
      Vec d[kOrders];
      Bump((x - settings.grid[g + 1]) * sharpness, sharpness, last, d);
      emit(g, d);
    }
  }
};

template <Real Weight(int)>
struct OrthogonalDerivatives {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, int last, const Emit& emit) {
    const Tanh tanh(x);
    Vec t[kOrders] = {tanh.value}, previous[kOrders] = {splat(1)}, current[kOrders] = {tanh.value};
    for_orders(1, last, [&](int k) FCKAN_LAMBDA { current[k] = t[k] = of_tanh(tanh, k); });
    emit(0, previous), emit(1, current);
    for (int n = 1; n + 1 < settings.coefficients; ++n) {
      const Real w = Weight(n);
      Vec product[kOrders];
      for_orders(0, last, [&](int k) FCKAN_LAMBDA { product[k] = of_product(t, current, k); });
      for_orders(0, last, [&](int k) FCKAN_LAMBDA {
        previous[k] = std::exchange(current[k], product[k] + w * (product[k] - previous[k]));
      });
      emit(n + 1, current);
    }
  }
};

struct FourierDerivatives {
  template <class Emit>
  FCKAN_INLINE static void at(Vec x, BasisSettings settings, int last, const Emit& emit) {
    Fourier::at(x, settings, [&](int g, Vec value, Vec slope) FCKAN_LAMBDA {
      // Two more derivatives multiply a wave by minus its squared frequency.
      const Real frequency = g / 2 + 1;
      Vec d[kOrders] = {value, slope};
      for_orders(2, last, [&](int k) FCKAN_LAMBDA { d[k] = -frequency * frequency * d[k - 2]; });
      emit(g, d);
    });
  }
};

}  // namespace fckan::FCKAN_ISA
