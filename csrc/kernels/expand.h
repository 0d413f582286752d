// Evaluating a basis for a block of rows and inputs, with vectors along the rows. This is the only code of
// a contraction that is compiled for each function.
#pragma once

#include "basis_derivatives.h"
#include "matrix.h"
#include "splines.h"

namespace fckan::FCKAN_ISA {

// The panels hold one column for each row of the batch, and all have the stride of `x`.
struct Expansion {
  Source x;  // a line for each input
  Index rows, inputs;
  int coefficients, derivative;
  Source grid;
  int lines;  // for each input in the next two: `coefficients`, or `order + 1` if there are `starts`
  Real* values;
  Real* slopes;  // null if not wanted
  Int* starts;   // null, or a line for each input: the coefficient that its first line of values belongs to

  BasisSettings settings(Index input) const { return {coefficients, derivative, grid[input]}; }
};

using Expand = void (*)(const Expansion&);

template <class Basis>
void expand_all(const Expansion& shared) {
  const Expansion job = shared;  // a copy, which the stores below cannot alias
  const Index stride = job.x.stride;
  with_flag(job.slopes, [&](auto sloped) FCKAN_LAMBDA {
    for (Index input = 0; input < job.inputs; ++input)
      for (Index row = 0; row < job.rows; row += kLanes) {
        const Index corner = input * job.lines * stride + row;
        Basis::at(load(job.x[input] + row), job.settings(input),
                  [&](int g, Vec value, Vec slope) FCKAN_LAMBDA {
                    store(job.values + corner + g * stride, value);
                    if constexpr (sloped) store(job.slopes + corner + g * stride, slope);
                  });
      }
  });
}

template <class Basis, class Derivative>
void expand_any_order(const Expansion& job) {
  job.derivative ? expand_all<Derivative>(job) : expand_all<Basis>(job);
}

template <Point Bump(Vec), Point Derivative(Vec, int)>
constexpr Expand kExpandRadial = expand_any_order<Radial<Bump>, RadialDerivative<Derivative>>;

template <Real Weight(int)>
constexpr Expand kExpandOrthogonal = expand_any_order<Orthogonal<Weight>, OrthogonalDerivative<Weight>>;

// In each lane, line `first + k` of `to` gets `live[k]` and the other lines get `rest`.
template <int Live>
FCKAN_INLINE void spread(const Vec* live, IntVec first, Vec rest, Target to, int lines) {
  Vec curves[Live], pending[Live];
  FCKAN_UNROLL
  for (int k = 0; k < Live; ++k) curves[k] = live[k], pending[k] = rest;
  // A lane takes up its curves at line `first`, and gives out one at each line from there.
  const auto advance = [&]() FCKAN_LAMBDA {
    const auto begins = first == 0;
    FCKAN_UNROLL
    for (int k = 0; k < Live; ++k)
      pending[k] = begins ? curves[k] : k + 1 < Live ? pending[(k + 1) % Live] : rest;
    first -= 1;
  };
  first += Live - 1;
  FCKAN_UNROLL
  for (int k = 1; k < Live; ++k) advance();
  for (int line = 0; line < lines; ++line) {
    advance();
    store(to[line], pending[0]);
  }
}

// A vector's three steps form one long chain of dependent operations, so each step runs on several vectors
// before the next begins.
template <class Basis, template <int> class Knots, int Order>
void expand_live(const Expansion& shared) {
  constexpr int kBatch = 8;
  const Expansion job = shared;
  const Index stride = job.x.stride;
  const IntVec last_start = IntVec{} + (job.coefficients - job.lines);
  for (Index input = 0, row = 0; input < job.inputs;) {
    Knots<Order> knots[kBatch];
    Index points[kBatch], corners[kBatch];
    int count = 0;
    for (; count < kBatch && input < job.inputs; ++count) {
      points[count] = input * stride + row, corners[count] = input * job.lines * stride + row;
      knots[count].locate(load(job.x.data + points[count]), job.settings(input));
      if ((row += kLanes) >= job.rows) row = 0, ++input;
    }
    for (int n = 0; n < count && job.starts; ++n) {
      IntVec& first = knots[n].first;
      const IntVec capped = first < last_start ? first : last_start, start = capped > 0 ? capped : IntVec{};
      std::memcpy(job.starts + points[n], &start, sizeof start);
      first -= start;
    }
    for (int sloped = 0; sloped <= (job.slopes != nullptr); ++sloped) {
      Vec live[kBatch][Order + 1];
      for (int n = 0; n < count; ++n) Basis::template at<Order>(knots[n], job.derivative + sloped, live[n]);
      for (int n = 0; n < count; ++n) {
        const Vec x = load(job.x.data + points[n]);
        spread<Order + 1>(live[n], knots[n].first, x == x ? Vec{} : x,
                          {(sloped ? job.slopes : job.values) + corners[n], stride}, job.lines);
      }
    }
  }
}

template <class Basis>
Expand expander_on_knots(int order, bool uneven) {
  Expand found = nullptr;
  with_constant<kMaxOrder>(order, [&](auto fixed) {
    found = uneven ? expand_live<Basis, UnevenKnots, fixed> : expand_live<Basis, EvenKnots, fixed>;
  });
  return found;
}

// What a contraction needs to know of a basis.
struct Expander {
  Expand expand;
  int live;  // curves that are non-zero at a point
  int grid_columns;
};

inline Expander expander(Basis basis, int coefficients, int order, bool uneven) {
  const int knots = uneven ? coefficients + order + 1 : 2;
  switch (basis) {
    case Basis::bs: return {expander_on_knots<BSpline>(order, uneven), order + 1, knots};
    case Basis::relu: return {expander_on_knots<ReLUBump>(order, uneven), order + 1, knots};
    case Basis::rbf: return {kExpandRadial<gaussian_bump, of_gaussian_bump>, coefficients, coefficients + 1};
    case Basis::rswaf: return {kExpandRadial<switch_bump, of_switch_bump>, coefficients, coefficients + 1};
    case Basis::chebyshev: return {kExpandOrthogonal<chebyshev_weight>, coefficients, 0};
    case Basis::legendre: return {kExpandOrthogonal<legendre_weight>, coefficients, 0};
    case Basis::fourier: return {expand_any_order<Fourier, FourierDerivative>, coefficients, 0};
    case Basis::base: break;
  }
  return {expand_all<SiLU>, 1, 0};
}

}  // namespace fckan::FCKAN_ISA
