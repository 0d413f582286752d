// Elementary functions on vectors. Each propagates a NaN.
#pragma once

#include "simd.h"

namespace fckan::FCKAN_ISA {

constexpr Real kPi = 3.14159265358979323846, kLog2E = 1.44269504088896340736;
constexpr int kMantissaBits = kSingle ? 23 : 52, kExponentBias = kSingle ? 127 : 1023;
// Adding this rounds a number to an integer, which then sits in the lowest bits.
constexpr Real kRounder = Real(Unsigned(3) << (kMantissaBits - 1));

template <int Terms>
struct Polynomial {
  Real coefficients[Terms];

  FCKAN_INLINE Vec operator()(Vec x) const {
    Vec sum = splat(coefficients[Terms - 1]);
    FCKAN_UNROLL
    for (int k = Terms - 2; k >= 0; --k) sum = sum * x + coefficients[k];
    return sum;
  }
};

// The series that starts at `first`, and whose k-th coefficient is `ratio(k)` times the one before.
template <int Terms, class Ratio>
constexpr Polynomial<Terms> series(double first, Ratio ratio) {
  Polynomial<Terms> result{};
  for (int k = 0; k < Terms; first *= ratio(++k)) result.coefficients[k] = Real(first);
  return result;
}

// Polynomials for 2ˣ on [-1/2, 1/2]. The single-precision one is a minimax fit with a relative error of 1e-7.
constexpr Polynomial<6> kExp2Single = {
    {1, 0.693146978, 0.240222421, 0.0555073375, 0.00967151297, 0.00132647274}};
constexpr auto kExp2Double = series<14>(1, [](int k) { return 0.69314718055994530942 / k; });
// Polynomials in x² for sin(x) / x and cos(x), for |x| <= π/2. The single-precision ones are minimax fits,
// within 6e-8.
constexpr Polynomial<5> kSincSingle = {{1, -0.166666604, 0.00833308631, -0.000198109615, 2.60856802e-06}};
constexpr Polynomial<5> kCosineSingle = {{1, -0.499999316, 0.0416639692, -0.00138557624, 2.31904134e-05}};
constexpr auto kSincDouble = series<11>(1, [](int k) { return -1.0 / (2 * k * (2 * k + 1)); });
constexpr auto kCosineDouble = series<12>(1, [](int k) { return -1.0 / (2 * k * (2 * k - 1)); });

FCKAN_INLINE Vec exp2_fraction(Vec x) { return kSingle ? kExp2Single(x) : kExp2Double(x); }

// 2 to the power `x`, for `x` in (-kExponentBias, 0]. It takes one multiplication fewer than `exp2`, but is
// the only function here that may lose a NaN.
FCKAN_INLINE Vec exp2_of_number(Vec x) {
  const Vec rounded = x + kRounder;
  return Vec(Bits(exp2_fraction(x - (rounded - kRounder))) + (Bits(rounded) << kMantissaBits));
}

// 2 to the power `rate * x`, which must lie in [-kExponentBias, 0]. The lower end gives exactly 0.
FCKAN_INLINE Vec exp2(Real rate, Vec x) {
  const Vec rounded = rate * x + (kRounder + kExponentBias);
  const Vec fraction = rate * x - (rounded - (kRounder + kExponentBias));
  return exp2_fraction(fraction) * Vec(Bits(rounded) << kMantissaBits);
}

// exp(-rate * x) for any x >= 0.
FCKAN_INLINE Vec decay(Real rate, Vec x) {
  return exp2(-rate * kLog2E, at_most(x, splat(kExponentBias / (rate * kLog2E))));
}

struct Tanh {
  Vec value, slope;

  FCKAN_INLINE explicit Tanh(Vec x) {
    const Vec small = decay(2, abs(x)), inverse = 1 / (1 + small);
    value = times_sign(1 - 2 * small * inverse, x);  // accurate near ±1, where polynomial bases are steep
    slope = 4 * small * inverse * inverse;
  }
};

struct Sigmoid {
  Vec value, slope;

  FCKAN_INLINE explicit Sigmoid(Vec x) {
    const Vec small = decay(1, abs(x)), inverse = 1 / (1 + small);
    value = x < 0 ? small * inverse : inverse, slope = small * inverse * inverse;
  }
};

// (a + k) times Mills' ratio, which is the normal distribution's tail past `a` over its density there, as a
// polynomial in (a - k) / (a + k). These are Chebyshev fits for `a` from 0 until the density underflows, with
// relative errors of 1e-7 and 3e-16.
constexpr Real kMillsCentre = kSingle ? 3 : 5;
constexpr Polynomial<9> kMillsSingle = {{1.82754172, -1.27670574, 0.576573677, -0.118469732, -0.026277917,
                                         0.0174243199, 0.00274141395, -0.00234854597, -0.000736195107}};
constexpr Polynomial<21> kMillsDouble = {
    {1.9280810471531575,     -1.6678665951889507,   1.2415470615739084,      -0.78591107554743504,
     0.41364471573056543,    -0.1732547340623216,   0.052125502456236207,    -0.0075032831349283883,
     -0.0019999624593433601, 0.0013658613103591944, -0.00014882989095678724, -0.00012474425174855386,
     4.1801752574383869e-5,  9.9952931848914719e-6, -6.9121936976531323e-6,  -8.6422914073627091e-7,
     1.0416188620461601e-6,  1.1560330019961742e-7, -1.2828817577571791e-7,  -1.9312271182667945e-8,
     5.604419283820492e-9}};

// The standard normal distribution: its probability below `x`, and its density.
struct Normal {
  Vec value, slope;

  FCKAN_INLINE explicit Normal(Vec x) {
    const Vec inverse = 1 / (abs(x) + kMillsCentre), t = 1 - 2 * kMillsCentre * inverse;
    slope = Real(0.39894228040143267794) * decay(0.5, x * x);
    const Vec tail = slope * inverse * (kSingle ? kMillsSingle(t) : kMillsDouble(t));
    value = x < 0 ? tail : 1 - tail;
  }
};

struct Angle {
  Vec sin, cos;

  // For |x| <= π/2.
  FCKAN_INLINE static Angle acute(Vec x) {
    const Vec square = x * x;
    return {x * (kSingle ? kSincSingle(square) : kSincDouble(square)),
            kSingle ? kCosineSingle(square) : kCosineDouble(square)};
  }

  // For |x| <= kLimit, where the products with the leading parts of π are exact.
  static constexpr Real kLimit = kSingle ? 8192 : 1e6;
  FCKAN_INLINE static Angle moderate(Vec x) {
    constexpr Real kParts[] = {kSingle ? 3.140625 : 3.14159265346825122833,
                               kSingle ? 9.67502593994140625e-4 : 1.21542010126079319532e-10,
                               kSingle ? 1.509957990978376e-7 : 4.04453249759190126308e-21};
    const Vec rounded = x * (1 / kPi) + kRounder, turns = rounded - kRounder;
    const Angle near = acute(x - turns * kParts[0] - turns * kParts[1] - turns * kParts[2]);
    const Bits flip = Bits(rounded) << (8 * sizeof(Real) - 1);
    return {Vec(Bits(near.sin) ^ flip), Vec(Bits(near.cos) ^ flip)};
  }

  __attribute__((noinline, cold)) static Vec reduced(Vec x) {
    for (int lane = 0; lane < kLanes; ++lane)
      if (__builtin_fabs(x[lane]) > kLimit)
        x[lane] = __builtin_atan2(__builtin_sin(x[lane]), __builtin_cos(x[lane]));
    return x;
  }

  FCKAN_INLINE static Angle of(Vec x) {
    if (__builtin_expect(any_above(abs(x), kLimit), 0)) x = reduced(x);
    return moderate(x);
  }
};

// A function's value and first derivative.
struct Point {
  Vec value, slope;
};

}  // namespace fckan::FCKAN_ISA
