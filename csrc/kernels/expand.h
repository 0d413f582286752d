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
  int lines;  // an input's lines in `values` and `slopes`: `coefficients`, or `order + 1` with `starts`
  Real* values;
  Real* slopes;  // null if not wanted
  Int* starts;   // null, or a line for each input: the coefficient that its first line of values belongs to
  int every_order = 0;  // if not 0, `values` gets each derivative up to this one, `order_stride` apart
  Index order_stride = 0;

  BasisSettings settings(Index input) const { return {coefficients, grid[input]}; }
};

using Expand = void (*)(const Expansion&);

// Call `body(x, settings, corner)` for each vector of points. `corner` is the panel's index of its first
// value.
template <class Body>
FCKAN_INLINE void for_points(const Expansion& job, const Body& body) {
  for (Index input = 0; input < job.inputs; ++input)
    for (Index row = 0; row < job.rows; row += kLanes)
      body(load(job.x[input] + row), job.settings(input), input * job.lines * job.x.stride + row);
}

template <class Basis>
void expand_plain(const Expansion& shared) {
  const Expansion job = shared;  // a copy, which the stores below cannot alias
  with_flag(job.slopes, [&](auto sloped) FCKAN_LAMBDA {
    for_points(job, [&](Vec x, BasisSettings settings, Index corner) FCKAN_LAMBDA {
      Basis::at(x, settings, [&](int g, Vec value, Vec slope) FCKAN_LAMBDA {
        store(job.values + corner + g * job.x.stride, value);
        if constexpr (sloped) store(job.slopes + corner + g * job.x.stride, slope);
      });
    });
  });
}

// Compute the derivatives up to `Last`, or to the job's highest if `Last` is 0, and store those that it
// wants.
template <class Derivatives, int Last>
void expand_derived(const Expansion& shared) {
  const Expansion job = shared;
  const int last = Last ? Last : job.every_order ? job.every_order : job.derivative + 1;
  with_flag(job.every_order, [&](auto every) FCKAN_LAMBDA {
    for_points(job, [&](Vec x, BasisSettings settings, Index corner) FCKAN_LAMBDA {
      Derivatives::at(x, settings, last, [&](int g, const Vec* d) FCKAN_LAMBDA {
        const Index at = corner + g * job.x.stride;
        for_orders(0, last, [&](int k) FCKAN_LAMBDA {
          if (every) store(job.values + at + k * job.order_stride, d[k]);
          if (!every && k == last - 1) store(job.values + at, d[k]);
          if (!every && k == last && job.slopes) store(job.slopes + at, d[k]);
        });
      });
    });
  });
}

// `Pair` computes one derivative and its slope. To get every order, call it for two orders at a time.
template <Expand Pair>
void expand_in_pairs(const Expansion& job) {
  if (!job.every_order) return Pair(job);
  Expansion pair = job;
  for (; pair.derivative <= job.every_order; pair.derivative += 2, pair.values += 2 * job.order_stride) {
    pair.slopes = pair.derivative < job.every_order ? pair.values + job.order_stride : nullptr;
    Pair(pair);
  }
}

template <class Basis, class Derivatives>
void expand_any_order(const Expansion& job) {
  // Orders up to 3, which a Laplacian needs, have loops with the order as a constant.
  switch (job.every_order ? job.every_order : job.derivative + 1) {
    case 1: return expand_in_pairs<expand_plain<Basis>>(job);
    case 2: return expand_derived<Derivatives, 2>(job);
    case 3: return expand_derived<Derivatives, 3>(job);
    default: return expand_derived<Derivatives, 0>(job);
  }
}

template <Point Bump(Vec), void Derivatives(Vec, Real, int, Vec*)>
constexpr Expand kExpandRadial = expand_any_order<Radial<Bump>, RadialDerivatives<Derivatives>>;

template <Real Weight(int)>
constexpr Expand kExpandOrthogonal = expand_any_order<Orthogonal<Weight>, OrthogonalDerivatives<Weight>>;

// In each lane, line `first + k` gets live curve `k` and the other lines get 0, or NaN if the point is. The
// curves are first rotated within a ring of vectors, so that line `g` finds its curve at
// `ring[g % kRingSize]`.
template <int Live>
class Spread {
  static constexpr int kRingSize = Live <= 2 ? 2 : Live <= 4 ? 4 : Live <= 8 ? 8 : 16;
  static constexpr Int kLeast = Int(kSignBit);  // added to both sides, it makes a comparison unsigned

 public:
  using Ring = Vec[kRingSize];

  FCKAN_INLINE Spread(IntVec first, Vec x) : first_(first), is_nan_(x != x) {}

  FCKAN_INLINE void rotate(Ring& ring) const {
    FCKAN_UNROLL
    for (int k = Live; k < kRingSize; ++k) ring[k] = Vec{};
    FCKAN_UNROLL
    for (int bit = 0; 1 << bit < kRingSize; ++bit) {
      const auto turns = IntVec(Bits(first_) << (8 * sizeof(Int) - 1 - bit)) < 0;
      Ring before;
      FCKAN_UNROLL
      for (int k = 0; k < kRingSize; ++k) before[k] = ring[k];
      FCKAN_UNROLL
      for (int k = 0; k < kRingSize; ++k)
        ring[k] = turns ? before[(k - (1 << bit)) & (kRingSize - 1)] : before[k];
    }
    FCKAN_UNROLL
    for (int k = 0; k < kRingSize; ++k) ring[k] = Vec(IntVec(ring[k]) | is_nan_);
  }

  // Call `put(line, position, lanes)`, with the lanes in which the line takes the value at that position of
  // the ring.
  template <class Put>
  FCKAN_INLINE void walk(int lines, const Put& put) const {
    const IntVec limit = (is_nan_ & ~kLeast) ^ (~is_nan_ & (kLeast + kRingSize));
    IntVec offset = IntVec(Unsigned(kLeast) - Bits(first_ & ~is_nan_));
    for (int line = 0; line < lines; line += kRingSize) {
      FCKAN_UNROLL
      for (int k = 0; k < kRingSize; ++k, offset = IntVec(Bits(offset) + 1))
        if (k == 0 || line + k < lines) put(line + k, k, offset < limit);
    }
  }

 private:
  IntVec first_, is_nan_;
};

// Locating a point and evaluating its curves form one long chain of dependent operations, so each step runs
// on several vectors before the next begins. With `Plain` the derivative is known to be 0.
template <class Basis, template <int> class Knots, int Order, bool Plain, bool Sloped>
void expand_live(const Expansion& shared) {
  constexpr int kBatch = 8;
  const Expansion job = shared;
  const Index stride = job.x.stride;
  const int derivative = Plain ? 0 : job.derivative;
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
    for (int n = 0; n < count; ++n) {
      IntVec first = knots[n].first;
      if (job.starts) {
        const IntVec capped = first < last_start ? first : last_start, start = capped > 0 ? capped : IntVec{};
        std::memcpy(job.starts + points[n], &start, sizeof start);
        first -= start;
      }
      const Spread<Order + 1> spread(first, load(job.x.data + points[n]));
      typename Spread<Order + 1>::Ring values, slopes;
      Basis::template at<Order>(knots[n], derivative, values), spread.rotate(values);
      const bool sloped = Sloped && (Plain || job.slopes);
      if (sloped) Basis::template at<Order>(knots[n], derivative + 1, slopes), spread.rotate(slopes);
      spread.walk(job.lines, [&](int line, int position, IntVec lanes) FCKAN_LAMBDA {
        store(job.values + corners[n] + line * stride, Vec(IntVec(values[position]) & lanes));
        if (sloped) store(job.slopes + corners[n] + line * stride, Vec(IntVec(slopes[position]) & lanes));
      });
    }
  }
}

// Low orders, where the curves cost least, get separate code for the passes without a derivative.
template <class Basis, template <int> class Knots, int Order>
void expand_on_knots(const Expansion& job) {
  if constexpr (Order <= 3)
    if (!job.derivative)
      return job.slopes ? expand_live<Basis, Knots, Order, true, true>(job)
                        : expand_live<Basis, Knots, Order, true, false>(job);
  expand_live<Basis, Knots, Order, false, true>(job);
}

template <class Basis>
Expand expander_on_knots(int order, bool uneven) {
  Expand found = nullptr;
  with_constant<kMaxOrder>(order, [&](auto fixed) {
    found = uneven ? expand_in_pairs<expand_on_knots<Basis, UnevenKnots, fixed>>
                   : expand_in_pairs<expand_on_knots<Basis, EvenKnots, fixed>>;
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
    case Basis::fourier: return {expand_any_order<Fourier, FourierDerivatives>, coefficients, 0};
    case Basis::gelu: return {expand_any_order<GELU, GELUDerivatives>, 1, 0};
    case Basis::base: break;
  }
  return {expand_any_order<SiLU, SiLUDerivatives>, 1, 0};
}

}  // namespace fckan::FCKAN_ISA
