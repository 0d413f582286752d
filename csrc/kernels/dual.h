// Dual numbers, with which a formula gives its own directional derivatives.
#pragma once

#include "simd.h"

namespace fckan::FCKAN_ISA {

// `parts[set]` is the derivative along the directions whose bits are in `set`.
template <int Directions>
struct Dual {
  static constexpr int kParts = 1 << Directions;
  Vec parts[kParts];

  Dual() = default;
  FCKAN_INLINE Dual(Vec constant) : parts{constant} {}

  FCKAN_INLINE Dual& operator+=(const Dual& other) {
    FCKAN_UNROLL
    for (int set = 0; set < kParts; ++set) parts[set] += other.parts[set];
    return *this;
  }

  FCKAN_INLINE friend Dual operator+(const Dual& a, const Dual& b) { return Dual(a) += b; }
  FCKAN_INLINE friend Dual operator-(const Dual& a, const Dual& b) { return a + splat(-1) * b; }

  FCKAN_INLINE friend Dual operator*(Vec constant, const Dual& b) {
    Dual product;
    FCKAN_UNROLL
    for (int set = 0; set < kParts; ++set) product.parts[set] = constant * b.parts[set];
    return product;
  }

  FCKAN_INLINE friend Dual operator*(const Dual& a, const Dual& b) {
    Dual product;
    multiply(a.parts, b.parts, product.parts);
    return product;
  }

  // `f(*this)`, given the derivatives of `f` at its value from the 0th on, `stride` vectors apart.
  FCKAN_INLINE Dual chain(const Vec* derivatives, Index stride = 1) const {
    Dual result;
    chain(derivatives, stride, parts, result.parts);
    return result;
  }

  // Leibniz's rule.
  FCKAN_INLINE static Vec part_of_product(const Vec* a, const Vec* b, int set) {
    Vec sum = a[0] * b[set];
    FCKAN_UNROLL
    for (int own = 1; own < kParts; ++own)
      if ((own & set) == own) sum += a[own] * b[set ^ own];
    return sum;
  }

  FCKAN_INLINE static void multiply(const Vec* a, const Vec* b, Vec* __restrict product) {
    Directions <= kMostInlined ? multiply_inline(a, b, product) : multiply_apart(a, b, product);
  }

  FCKAN_INLINE static void chain(const Vec* derivatives, Index stride, const Vec* x, Vec* __restrict result) {
    if constexpr (Directions == 0) {
      *result = *derivatives;
    } else if constexpr (Directions <= kMostInlined) {
      chain_inline(derivatives, stride, x, result);
    } else {
      chain_apart(derivatives, stride, x, result);
    }
  }

 private:
  static constexpr int kMostInlined = 2;  // with more, the parts no longer fit in the registers

  FCKAN_INLINE static void multiply_inline(const Vec* a, const Vec* b, Vec* __restrict product) {
    FCKAN_UNROLL
    for (int set = 0; set < kParts; ++set) product[set] = part_of_product(a, b, set);
  }

  __attribute__((noinline)) static void multiply_apart(const Vec* a, const Vec* b, Vec* __restrict product) {
    multiply_inline(a, b, product);
  }

  // Along the last direction, the derivative of f(x) is f'(x) times that of x.
  FCKAN_INLINE static void chain_inline(const Vec* derivatives, Index stride, const Vec* x,
                                        Vec* __restrict result) {
    using Lower = Dual<Directions - 1>;
    Vec slope[Lower::kParts];
    Lower::chain(derivatives, stride, x, result);
    Lower::chain(derivatives + stride, stride, x, slope);
    Lower::multiply(slope, x + Lower::kParts, result + Lower::kParts);
  }

  __attribute__((noinline)) static void chain_apart(const Vec* derivatives, Index stride, const Vec* x,
                                                    Vec* __restrict result) {
    chain_inline(derivatives, stride, x, result);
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

// `highest(a * b)`, without the other parts.
template <int Directions>
FCKAN_INLINE Vec highest(const Dual<Directions>& a, const Dual<Directions>& b) {
  return Dual<Directions>::part_of_product(a.parts, b.parts, Dual<Directions>::kParts - 1);
}

}  // namespace fckan::FCKAN_ISA
