// The vector type, and all that depends on its width.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "../fckan.h"

#ifdef __AVX2__
// GCC 12's AVX-512 headers trip its own warning.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#define FCKAN_INLINE inline __attribute__((always_inline))
#define FCKAN_LAMBDA __attribute__((always_inline))
#define FCKAN_UNROLL _Pragma("GCC unroll 32")

namespace fckan::FCKAN_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

using Real = FCKAN_REAL;
constexpr bool kSingle = sizeof(Real) == 4;
using Int = std::conditional_t<kSingle, std::int32_t, std::int64_t>;
using Unsigned = std::make_unsigned_t<Int>;
constexpr int kLanes = kVectorBytes / sizeof(Real);

typedef Real Vec __attribute__((vector_size(kVectorBytes)));
typedef Int IntVec __attribute__((vector_size(kVectorBytes)));
typedef Unsigned Bits __attribute__((vector_size(kVectorBytes)));
typedef Real LooseVec __attribute__((vector_size(kVectorBytes), aligned(sizeof(Real))));

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index most(Index a, Index b) { return a > b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index padded(Index count) { return ceil_div(count, kLanes) * kLanes; }

template <int N>
using Constant = std::integral_constant<int, N>;

// Call `body` with `value`, which is in [1, Most], as a compile-time constant.
template <int Most, class Body>
FCKAN_INLINE void with_constant(Index value, const Body& body) {
  if constexpr (Most > 1)
    if (value < Most) return with_constant<Most - 1>(value, body);
  body(Constant<Most>{});
}

template <class Body>
FCKAN_INLINE void with_flag(bool flag, const Body& body) {
  flag ? body(std::true_type{}) : body(std::false_type{});
}

FCKAN_INLINE Vec splat(Real value) { return value - Vec{}; }
FCKAN_INLINE Vec load(const Real* from) { return *reinterpret_cast<const LooseVec*>(from); }
FCKAN_INLINE void store(Real* to, Vec value) { *reinterpret_cast<LooseVec*>(to) = value; }

template <int... Lane>
constexpr IntVec lane_numbers(std::integer_sequence<int, Lane...>) {
  return IntVec{Lane...};
}

// The first `count` lanes, which may be all of them; the others are 0 and their memory is not touched.
FCKAN_INLINE Vec load(const Real* from, Index count) {
  if (__builtin_constant_p(count) && count >= kLanes) return load(from);
#if defined(__AVX512F__)
  const unsigned mask = (1u << least(count, kLanes)) - 1;
  return kSingle ? Vec(_mm512_maskz_loadu_ps(mask, from)) : Vec(_mm512_maskz_loadu_pd(mask, from));
#elif defined(__AVX2__)
  const IntVec mask = lane_numbers(std::make_integer_sequence<int, kLanes>{}) < Int(least(count, kLanes));
  return Vec(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(mask)));
#else
  if (count >= kLanes) return load(from);
  Vec value{};
  FCKAN_UNROLL
  for (int lane = 0; lane < kLanes - 1; ++lane)
    if (lane < count) value[lane] = from[lane];
  return value;
#endif
}

FCKAN_INLINE void store(Real* to, Vec value, Index count) {
  if (count >= kLanes) return store(to, value);
#if defined(__AVX512F__)
  const unsigned mask = (1u << count) - 1;
  kSingle ? _mm512_mask_storeu_ps(to, mask, __m512(value)) : _mm512_mask_storeu_pd(to, mask, __m512d(value));
#else  // AVX2's masked store takes some 40 operations on AMD.
  FCKAN_UNROLL
  for (int lane = 0; lane < kLanes - 1; ++lane)
    if (lane < count) to[lane] = value[lane];
#endif
}

// The first `count` lanes of `value`, and zeros.
FCKAN_INLINE Vec first_lanes(Vec value, Index count) {
  if (count >= kLanes) return value;
  return lane_numbers(std::make_integer_sequence<int, kLanes>{}) < Int(count) ? value : Vec{};
}

FCKAN_INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return kSingle ? Vec(_mm512_sqrt_ps(__m512(x))) : Vec(_mm512_sqrt_pd(__m512d(x)));
#elif defined(__AVX2__)
  return kSingle ? Vec(_mm256_sqrt_ps(__m256(x))) : Vec(_mm256_sqrt_pd(__m256d(x)));
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = Real(__builtin_sqrt(x[lane]));
  return x;
#endif
}

// `at_least`, `at_most` and `clamp` propagate a NaN in `x`.
FCKAN_INLINE Vec at_least(Vec x, Vec low) {
#if defined(__AVX512F__)
  return kSingle ? Vec(_mm512_max_ps(__m512(low), __m512(x))) : Vec(_mm512_max_pd(__m512d(low), __m512d(x)));
#elif defined(__AVX2__)
  return kSingle ? Vec(_mm256_max_ps(__m256(low), __m256(x))) : Vec(_mm256_max_pd(__m256d(low), __m256d(x)));
#else
  return low > x ? low : x;
#endif
}

FCKAN_INLINE Vec at_most(Vec x, Vec high) {
#if defined(__AVX512F__)
  return kSingle ? Vec(_mm512_min_ps(__m512(high), __m512(x)))
                 : Vec(_mm512_min_pd(__m512d(high), __m512d(x)));
#elif defined(__AVX2__)
  return kSingle ? Vec(_mm256_min_ps(__m256(high), __m256(x)))
                 : Vec(_mm256_min_pd(__m256d(high), __m256d(x)));
#else
  return high < x ? high : x;
#endif
}

FCKAN_INLINE Vec clamp(Vec x, Real low, Real high) { return at_most(at_least(x, splat(low)), splat(high)); }

constexpr Unsigned kSignBit = Unsigned(1) << (8 * sizeof(Real) - 1);
FCKAN_INLINE Vec abs(Vec x) { return Vec(Bits(x) & ~kSignBit); }
FCKAN_INLINE Vec times_sign(Vec x, Vec of) { return Vec(Bits(x) ^ (Bits(of) & kSignBit)); }

FCKAN_INLINE bool any_above(Vec x, Real limit) {
#if defined(__AVX512F__)
  return kSingle ? _mm512_cmp_ps_mask(__m512(x), __m512(splat(limit)), _CMP_GT_OQ)
                 : _mm512_cmp_pd_mask(__m512d(x), __m512d(splat(limit)), _CMP_GT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(x > limit));
#else
  const auto above = x > limit;
  Int found = 0;
  for (int lane = 0; lane < kLanes; ++lane) found |= above[lane];
  return found;
#endif
}

// `table[index]` in each lane, for a table of `size` entries.
FCKAN_INLINE Vec look_up(const Real* table, Index size, IntVec index) {
#if defined(__AVX2__) && !defined(__clang__)
  if (size <= 2 * kLanes)
    return __builtin_shuffle(load(table, size), size > kLanes ? load(table + kLanes, size - kLanes) : Vec{},
                             index);
#endif
  Vec value;
  FCKAN_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = table[index[lane]];
  return value;
}

// Swap the lanes of `a` that have bit `Step` in their number with the lanes of `b` that do not.
template <int Step, int... Lane>
FCKAN_INLINE void exchange(Vec& a, Vec& b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  const Vec low = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane - Step : Lane)...);
  b = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane : Lane + Step)...);
#else
  const Vec low = __builtin_shuffle(a, b, IntVec{(Lane & Step ? kLanes + Lane - Step : Lane)...});
  b = __builtin_shuffle(a, b, IntVec{(Lane & Step ? kLanes + Lane : Lane + Step)...});
#endif
  a = low;
}

template <int Step = kLanes / 2>
FCKAN_INLINE void transpose_square(Vec* square) {
  FCKAN_UNROLL
  for (int k = 0; k < kLanes; ++k)
    if (!(k & Step)) exchange<Step>(square[k], square[k + Step], std::make_integer_sequence<int, kLanes>{});
  if constexpr (Step > 1) transpose_square<Step / 2>(square);
}

// Lane k of the result is the sum of the lanes of `vectors[k]`.
template <int Step = 1>
FCKAN_INLINE Vec lane_sums(const Vec* vectors) {
  if constexpr (Step == kLanes) {
    return *vectors;
  } else {
    Vec a = lane_sums<2 * Step>(vectors), b = lane_sums<2 * Step>(vectors + Step);
    exchange<Step>(a, b, std::make_integer_sequence<int, kLanes>{});
    return a + b;
  }
}

template <int Step = kLanes / 2>
FCKAN_INLINE Real lane_sum(Vec a) {
  Vec b = a;
  exchange<Step>(a, b, std::make_integer_sequence<int, kLanes>{});
  if constexpr (Step > 1) return lane_sum<Step / 2>(a + b);
  return (a + b)[0];
}

}  // namespace fckan::FCKAN_ISA
