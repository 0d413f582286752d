// Edges that are `a · f(b · (t - centre) · rate + c) + d` for an elementary function `f`.
#pragma once

#include "../steps.h"
#include "math.h"
#include "matrix.h"

namespace fckan::FCKAN_ISA {

// The C library's function of that name, on each lane of `u`.
#define FCKAN_LIBM(name, u) \
  each_lane(u, [](Real x) { return kSingle ? Real(__builtin_##name##f(x)) : Real(__builtin_##name(x)); })

template <class Function>
FCKAN_INLINE Vec each_lane(Vec u, const Function& function) {
  Real lanes[kLanes];
  store(lanes, u);
  for (Real& lane : lanes) lane = function(lane);
  return load(lanes);
}

inline Vec power(Vec u, double exponent) {
  if (exponent < 0) return 1 / power(u, -exponent);
  const int whole = int(exponent);
  if (exponent != whole && exponent != whole + 0.5)
    return each_lane(u, [&](Real x) { return Real(__builtin_pow(x, exponent)); });
  Vec result = exponent == whole ? splat(1) : sqrt(u);
  for (int bits = whole; bits; bits >>= 1, u *= u)
    if (bits & 1) result *= u;
  return result;
}

// The edge's function, for a `u` inside its domain. The slope is only valid if it is `Wanted`.
template <bool Wanted>
Point elementary(const FixedEdge& edge, Vec u) {
  switch (edge.function) {
    case Elementary::power:
      return {power(u, edge.exponent), Wanted ? Real(edge.exponent) * power(u, edge.exponent - 1) : u};
    case Elementary::exp: {
      const Vec y = FCKAN_LIBM(exp, u);
      return {y, y};
    }
    case Elementary::log: return {FCKAN_LIBM(log, u), 1 / u};
    case Elementary::abs: return {abs(u), u > 0 ? splat(1) : u < 0 ? splat(-1) : Vec{}};
    case Elementary::sin:
    case Elementary::cos: {
      const Angle angle = Angle::of(u);
      return edge.function == Elementary::sin ? Point{angle.sin, angle.cos} : Point{angle.cos, -angle.sin};
    }
    case Elementary::tan: {
      const Vec y = FCKAN_LIBM(tan, u);
      return {y, 1 + y * y};
    }
    case Elementary::sinh: return {FCKAN_LIBM(sinh, u), Wanted ? FCKAN_LIBM(cosh, u) : u};
    case Elementary::cosh: return {FCKAN_LIBM(cosh, u), Wanted ? FCKAN_LIBM(sinh, u) : u};
    case Elementary::tanh: {
      // `Tanh` has a small absolute error but not a small relative one, so values near 0 need the C library.
      const Tanh found(u);
      return {any_above(Real(1) / 8 - abs(u), 0) ? FCKAN_LIBM(tanh, u) : found.value, found.slope};
    }
    case Elementary::erf: return {FCKAN_LIBM(erf, u), Real(1.12837916709551257390) * decay(1, u * u)};
    case Elementary::arcsin: return {FCKAN_LIBM(asin, u), 1 / sqrt((1 - u) * (1 + u))};
    case Elementary::arccos: return {FCKAN_LIBM(acos, u), -1 / sqrt((1 - u) * (1 + u))};
    case Elementary::arctan: return {FCKAN_LIBM(atan, u), 1 / (1 + u * u)};
    case Elementary::arcsinh: return {FCKAN_LIBM(asinh, u), 1 / sqrt(1 + u * u)};
    case Elementary::arctanh: return {FCKAN_LIBM(atanh, u), 1 / ((1 - u) * (1 + u))};
    case Elementary::sigmoid: {
      const Sigmoid found(u);
      return {found.value, found.slope};
    }
    case Elementary::gaussian: {
      const Vec y = decay(1, u * u);
      return {y, -2 * u * y};
    }
  }
  return {u, u};
}

#undef FCKAN_LIBM

// `elementary` for any `u`. Outside its domain the function is constant.
template <bool Wanted>
FCKAN_INLINE Point extended(const FixedEdge& edge, Vec u) {
  const auto below = u <= Real(edge.low), above = u >= Real(edge.high), outside = below | above;
  const Point inside = elementary<Wanted>(edge, outside ? splat(0.5) : u);
  return {below   ? splat(Real(edge.below))
          : above ? splat(Real(edge.above))
                  : inside.value,
          outside ? Vec{} : inside.slope};
}

// `count` rows of a matrix's first column. The other lanes repeat the first row, so they hold no value that
// the data does not.
FCKAN_INLINE Vec load_column(Source matrix, Index count) {
  Real lanes[kLanes];
  for (Index k = 0; k < kLanes; ++k) lanes[k] = matrix[k < count ? k : 0][0];
  return load(lanes);
}

FCKAN_INLINE void add_to_column(Target matrix, Vec values, Index count) {
  Real lanes[kLanes];
  store(lanes, values);
  for (Index k = 0; k < count; ++k) matrix[k][0] += lanes[k];
}

// Each edge's `numbers` are (a, b, c, d), and its `frame` is (centre, rate).
struct FixedEdges {
  const Step& step;
  const Real *x, *numbers, *frame;
  Index rows;

  void forward(Real* y) const {
    fill({y, 0}, nullptr, 1, rows * step.width);
    for (Index e = 0; e < step.edge_count; ++e) {
      const FixedEdge& edge = step.edges[e];
      const Real* n = numbers + 4 * e;
      for_vectors(rows, [&](Index row, Index count) {
        const Vec value = extended<false>(edge, framed(e, row, count) * n[1] + n[2]).value;
        add_to_column(Target{y, step.width}.at(row, edge.target), value * n[0] + n[3], count);
      });
    }
  }

  void backward(const Real* grad_y, Real* grad_x, Real* grad_numbers) const {
    if (grad_x) fill({grad_x, 0}, nullptr, 1, rows * step.input_width);
    for (Index e = 0; e < step.edge_count; ++e) {
      const FixedEdge& edge = step.edges[e];
      const Real* n = numbers + 4 * e;
      Vec sums[4] = {};
      for_vectors(rows, [&](Index row, Index count) {
        const Vec t = framed(e, row, count);
        const Vec grad = load_column(Source{grad_y, step.width}.at(row, edge.target), count);
        const Point point = extended<true>(edge, t * n[1] + n[2]);
        const Vec grad_u = grad * n[0] * point.slope,
                  terms[4] = {grad * point.value, grad_u * t, grad_u, grad};
        for (int k = 0; k < 4; ++k) sums[k] += first_lanes(terms[k], count);
        if (grad_x)
          add_to_column(Target{grad_x, step.input_width}.at(row, edge.source),
                        grad_u * n[1] * frame[2 * e + 1], count);
      });
      for (int k = 0; k < 4 && grad_numbers; ++k) grad_numbers[4 * e + k] = lane_sum(sums[k]);
    }
  }

 private:
  Vec framed(Index e, Index row, Index count) const {
    const Vec t = load_column(Source{x, step.input_width}.at(row, step.edges[e].source), count);
    return (t - frame[2 * e]) * frame[2 * e + 1];
  }
};

}  // namespace fckan::FCKAN_ISA
