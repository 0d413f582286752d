// Dual numbers, with which a polynomial's own formula gives its directional derivatives.
#pragma once

#include "simd.h"

namespace fckan::FCKAN_ISA {

// `parts[set]` is the derivative along the directions whose bits are in `set`.
template <int Directions>
struct Dual {
  static constexpr int kParts = 1 << Directions;
  Vec parts[kParts];

  Dual() = default;
  Dual(Vec constant) : parts{constant} {}

  friend Dual operator+(Dual a, const Dual& b) {
    for (int set = 0; set < kParts; ++set) a.parts[set] += b.parts[set];
    return a;
  }

  friend Dual operator*(Vec constant, Dual b) {
    for (Vec& part : b.parts) part *= constant;
    return b;
  }

  __attribute__((noinline)) friend Dual operator*(const Dual& a, const Dual& b) {
    Dual product;
    for (int set = 0; set < kParts; ++set) {
      Vec sum = a.parts[0] * b.parts[set];
      for (int own = set; own; own = (own - 1) & set) sum += a.parts[own] * b.parts[set ^ own];
      product.parts[set] = sum;
    }
    return product;
  }
};

// A number's value, and its derivative along all of its directions. A plain vector has none.
FCKAN_INLINE Vec primal(Vec number) { return number; }
FCKAN_INLINE Vec highest(Vec number) { return number; }

template <int Directions>
FCKAN_INLINE Vec primal(const Dual<Directions>& number) {
  return number.parts[0];
}

template <int Directions>
FCKAN_INLINE Vec highest(const Dual<Directions>& number) {
  return number.parts[Dual<Directions>::kParts - 1];
}

}  // namespace fckan::FCKAN_ISA
