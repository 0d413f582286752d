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

  // With more than two directions the parts no longer fit in the registers, so inlining gains nothing.
  FCKAN_INLINE friend Dual operator*(const Dual& a, const Dual& b) {
    return Directions <= 2 ? a.times(b) : a.times_apart(b);
  }

  // One part of a product: Leibniz's rule.
  FCKAN_INLINE Vec times(const Dual& other, int set) const {
    Vec sum = parts[0] * other.parts[set];
    FCKAN_UNROLL
    for (int own = 1; own < kParts; ++own)
      if ((own & set) == own) sum += parts[own] * other.parts[set ^ own];
    return sum;
  }

 private:
  FCKAN_INLINE Dual times(const Dual& other) const {
    Dual product;
    FCKAN_UNROLL
    for (int set = 0; set < kParts; ++set) product.parts[set] = times(other, set);
    return product;
  }

  __attribute__((noinline)) Dual times_apart(const Dual& other) const { return times(other); }
};

// `primal` is a number's value, and `highest` its derivative along all of its directions. A plain vector has
// no directions, so both return the vector itself.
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
  return a.times(b, Dual<Directions>::kParts - 1);
}

// Any function of a number `x` is `Σ_k f⁽ᵏ⁾(primal(x)) · δᵏ / k!`, where `δ = x - primal(x)`. This class
// holds the powers `δᵏ / k!`. Each is 0 in the parts of fewer than `k` directions, so the sum ends at
// `Directions`.
template <int Directions>
class Taylor {
  using Number = Dual<Directions>;
  static constexpr int kAll = Number::kParts - 1;

 public:
  // A part of `δᵏ / k!` is a sum over the ways to split its directions into `k` sets. To count each way once,
  // `own` is always the set that has the lowest direction.
  FCKAN_INLINE explicit Taylor(const Number& x) {
    powers_[0].parts[0] = splat(1);
    for_terms([&](int k, int set) FCKAN_LAMBDA {
      if (k == 1) powers_[k].parts[set] = x.parts[set];
      if (k < 2) return;
      Vec sum{};
      FCKAN_UNROLL
      for (int own = 1; own < kAll; ++own)
        if ((own & set) == own && (own & set & -set) && is_term(k - 1, set ^ own))
          sum += x.parts[own] * powers_[k - 1].parts[set ^ own];
      powers_[k].parts[set] = sum;
    });
  }

  // `sum += f(x)`, where `derivative(k)` is f⁽ᵏ⁾.
  template <class Derivative>
  FCKAN_INLINE void add(Number& sum, const Derivative& derivative) const {
    for_terms([&](int k, int set) FCKAN_LAMBDA { sum.parts[set] += derivative(k) * powers_[k].parts[set]; });
  }

  FCKAN_INLINE Number of(const Vec* derivatives) const {
    Number sum = Vec{};
    add(sum, [&](int k) FCKAN_LAMBDA { return derivatives[k]; });
    return sum;
  }

  // `highest(f(x) * grad)` is `Σ_k f⁽ᵏ⁾ · moments[k]`.
  FCKAN_INLINE void moments(const Number& grad, Vec* moments) const {
    for_terms([&](int k, int set) FCKAN_LAMBDA {
      const Vec term = powers_[k].parts[set] * grad.parts[kAll ^ set];
      moments[k] = set == (1 << k) - 1 ? term : moments[k] + term;
    });
  }

  // A sum of many `f(x) * grad` at one `x`. The powers of δ are multiplied in only once, by `add_to`.
  class Products {
   public:
    template <class Derivative>
    FCKAN_INLINE void add(const Derivative& derivative, const Number& grad) {
      FCKAN_UNROLL
      for (int k = 0; k <= Directions; ++k) {
        FCKAN_UNROLL
        for (int set = 0; set <= kAll; ++set)
          if (__builtin_popcount(set) + k <= Directions) sums_[k][set] += derivative(k) * grad.parts[set];
      }
    }

    FCKAN_INLINE void add_to(Number& sum, const Taylor& x) const {
      for_terms([&](int k, int own) FCKAN_LAMBDA {
        FCKAN_UNROLL
        for (int set = 0; set <= kAll; ++set)
          if ((own & set) == own) sum.parts[set] += x.powers_[k].parts[own] * sums_[k][set ^ own];
      });
    }

   private:
    Vec sums_[Directions + 1][kAll + 1] = {};
  };

 private:
  static constexpr bool is_term(int k, int set) { return k ? k <= __builtin_popcount(set) : !set; }

  // Call `body(k, set)` for each part of a power that is not always 0.
  template <class Body>
  FCKAN_INLINE static void for_terms(const Body& body) {
    FCKAN_UNROLL
    for (int k = 0; k <= Directions; ++k) {
      FCKAN_UNROLL
      for (int set = 0; set <= kAll; ++set)
        if (is_term(k, set)) body(k, set);
    }
  }

  Number powers_[Directions + 1];
};

}  // namespace fckan::FCKAN_ISA
