// The formulas of the element-wise activation. Each is a class with these members:
// - `table_size` and `sums_size`: the lengths of a `Curve`'s two arrays.
// - `tabulate(weight, table)`: fill a curve's table from its weights.
// - `line<Backward>(curve, x, other, result, length)`: run one curve on consecutive values. In the forward
//   pass `other` is the offset, if the formula has one. In the backward pass it is the output's gradient, and
//   `result` is the input's gradient or null.
// - `add_gradient(curve, grad_weight)`: turn the sums that `line` added to into the weights' gradient.
#pragma once

#include "../runtime.h"
#include "matrix.h"
#include "splines.h"

namespace fckan::FCKAN_ISA {

// One group's curve.
struct Curve {
  const Real *grid, *table;
  Real* sums;  // null if the weights need no gradient
};

// A curve as one polynomial piece for each interval. Piece `j` is for interval `j - order - 1`. The first and
// the last piece lie off the grid, and are 0.
class Pieces {
 public:
  explicit Pieces(const Activation<Real>& p)
      : order(p.order), coefficients(p.coefficients), size(most(2 * kLanes, padded(count()))) {
    with_constant<kMaxOrder>(order, [&](auto fixed) {
      const EvenKnots<fixed> start = {IntVec{}, Vec{}, 1};
      Real factorial = 1;
      for (int power = 0; power <= fixed; factorial *= ++power) {
        Vec live[fixed + 1];
        BSpline::at<fixed>(start, power, live);
        for (int k = 0; k <= fixed; ++k) taylor_[power][k] = live[k][0] / factorial;
      }
    });
  }

  Index count() const { return coefficients + order + 2; }

  // Fill `table[power][piece]` from a curve's coefficients. `spaced` is scratch for `size + order` values.
  void tabulate(const Real* weight, Real* spaced, Target table) const {
    std::memset(spaced, 0, (size + order) * sizeof(Real));
    std::memcpy(spaced + order + 1, weight, coefficients * sizeof(Real));
    for (int power = 0; power <= order; ++power)
      for (Index piece = 0; piece < size; piece += kLanes) {
        Vec sum{};
        for (int k = 0; k <= order; ++k) sum += taylor_[power][k] * load(spaced + piece + k);
        store(table[power] + piece, sum);
      }
  }

  // The transpose of `tabulate`, for one piece.
  void add_gradient(Index piece, const Real* moments, Real* grad_weight) const {
    for (Index k = most(0, order + 1 - piece); k <= least(order, coefficients + order - piece); ++k) {
      Real sum = 0;
      for (int power = 0; power <= order; ++power) sum += taylor_[power][k] * moments[power];
      grad_weight[piece + k - order - 1] += sum;
    }
  }

  const int order, coefficients;
  const Index size;  // the length of a table's line: `count()`, padded

 private:
  Real taylor_[kMaxOrder + 1][kMaxOrder + 1];  // [power][live B-spline], expanded at an interval's start
};

// The weights' gradient is accumulated as moments, `Σ grad_y · fractionᵏ` on each piece, `kQuad` at a time.
// Neighbouring lanes add to different copies, so that one seldom waits for another's store.
constexpr int kQuad = least(4, kLanes);
typedef Real Quad __attribute__((vector_size(kQuad * sizeof(Real))));
constexpr int quads(int order) { return order / kQuad + 1; }

FCKAN_INLINE void add_moments(Vec* powers, IntVec piece, int order, Quad* moments) {
  Bits offsets = Bits(piece) * Unsigned(kQuad * quads(order) * sizeof(Quad));
  for (int quad = 0; quad < quads(order); ++quad, powers += kQuad) {
    constexpr auto kAll = std::make_integer_sequence<int, kLanes>{};
    exchange<1>(powers[0], powers[1], kAll);
    if constexpr (kQuad == 4) {
      exchange<1>(powers[2], powers[3], kAll);
      exchange<kQuad / 2>(powers[0], powers[2], kAll), exchange<kQuad / 2>(powers[1], powers[3], kAll);
    }
    asm("" : : "r"(&offsets), "r"(powers) : "memory");  // loads are cheaper than extracting each lane
    FCKAN_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      char* copies = reinterpret_cast<char*>(moments) + reinterpret_cast<const Unsigned*>(&offsets)[lane];
      reinterpret_cast<Quad*>(copies)[lane % kQuad * quads(order) + quad] +=
          reinterpret_cast<const Quad*>(powers + lane % kQuad)[lane / kQuad];
    }
  }
}

// `Usual` means a cubic whose table fits in two registers.
template <bool Backward, bool Usual>
void spline_line(const Pieces& pieces, Curve curve, const Real* x, const Real* other, Real* result,
                 Index length) {
  const int order = Usual ? 3 : pieces.order;
  const Index size = Usual ? 2 * kLanes : pieces.size;
  const Real low = curve.grid[0], density = curve.grid[1], first = -order - 1, last = pieces.coefficients;
  for_vectors(length, [&](Index at, Index count) FCKAN_LAMBDA {
    const Vec steps = clamp((load(x + at, count) - low) * density, first, last);
    const Vec nearest = (steps + kRounder) - kRounder, whole = nearest > steps ? nearest - 1 : nearest;
    const IntVec found = IntVec(Bits(whole + (kRounder - first)) - Bits(splat(kRounder)));
    const IntVec piece = steps == steps ? found : IntVec{} + 1;  // for a NaN, `fraction` is NaN
    const Vec fraction = steps - whole, given = load(other + at, count);
    if (result) {
      Vec sum{};
#pragma GCC unroll 4
      for (int power = order; power >= Backward; --power) {
        const Vec term = look_up(curve.table + power * size, size, piece) * Real(Backward ? power : 1);
        sum = power == order ? term : sum * fraction + term;
      }
      store(result + at, Backward ? given * density * sum : given + sum, count);
    }
    if (Backward && curve.sums) {
      Vec powers[kQuad * quads(Usual ? 3 : kMaxOrder)];
      powers[0] = given;
      const int terms = kQuad * quads(order);
#pragma GCC unroll 4
      for (int power = 1; power < terms; ++power) powers[power] = powers[power - 1] * fraction;
      add_moments(powers, piece, order, reinterpret_cast<Quad*>(curve.sums));
    }
  });
}

// The offset plus a B-spline. With a single curve to evaluate, it pays to turn it into a polynomial on each
// interval first. Its sums are moments, as `[piece][copy][quad]`.
class SplineFormula {
  const Pieces pieces_;
  const Index pitch_;  // the quads of one piece
  const Buffer<Real> spaced_;

 public:
  explicit SplineFormula(const Activation<Real>& p)
      : pieces_(p),
        pitch_(kQuad * quads(p.order)),
        spaced_(pieces_.size + p.order),
        table_size((p.order + 1) * pieces_.size),
        sums_size(pieces_.count() * pitch_ * kQuad) {}

  void tabulate(const Real* weight, Real* table) const {
    pieces_.tabulate(weight, spaced_, {table, pieces_.size});
  }

  template <bool Backward>
  void line(Curve curve, const Real* x, const Real* other, Real* result, Index length) const {
    const bool usual = pieces_.order == 3 && pieces_.size == 2 * kLanes;
    (usual ? spline_line<Backward, true> : spline_line<Backward, false>)(pieces_, curve, x, other, result,
                                                                         length);
  }

  void add_gradient(Curve curve, Real* grad_weight) const {
    const int each = quads(pieces_.order);
    for (Index piece = 1; piece + 1 < pieces_.count(); ++piece) {
      Quad* copies = reinterpret_cast<Quad*>(curve.sums) + piece * pitch_;
      for (Index k = pitch_ - 1; k >= each; --k) copies[k - each] += copies[k];
      pieces_.add_gradient(piece, reinterpret_cast<Real*>(copies), grad_weight);
    }
  }

  const Index table_size, sums_size;
};

// The value and slope of the polynomial with these `Terms` coefficients, the constant first.
template <int Terms>
FCKAN_INLINE Point horner(const Real* coefficients, Vec x) {
  Point sum = {coefficients[Terms - 1] * x + coefficients[Terms - 2], splat(coefficients[Terms - 1])};
  FCKAN_UNROLL
  for (int k = Terms - 3; k >= 0; --k) sum = {sum.value * x + coefficients[k], sum.slope * x + sum.value};
  return sum;
}

// `Σ a[k] xᵏ / (1 + Σ |b[k]| vᵏ⁺¹)`, where `v` is `|x|` or `x`. Its table is `a`, then 1 and `|b|`, then the
// signs of `b`. Its sums are a vector for each weight.
struct RationalFormula {
  static constexpr int kAbove = kNumeratorTerms, kBelow = kDenominatorTerms, kSigns = kAbove + 1 + kBelow;
  static constexpr Index table_size = kSigns + kBelow, sums_size = (kAbove + kBelow) * kLanes;
  static constexpr Real kReach = 1 << 22;  // REACH of the reference

  const bool is_signed;

  explicit RationalFormula(const Activation<Real>& p) : is_signed(p.is_signed) {}

  void tabulate(const Real* weight, Real* table) const {
    std::memcpy(table, weight, kAbove * sizeof(Real));
    table[kAbove] = 1;
    for (int k = 0; k < kBelow; ++k) {
      const Real b = weight[kAbove + k];
      table[kAbove + 1 + k] = b < 0 ? -b : b, table[kSigns + k] = (b > 0) - (b < 0);
    }
  }

  template <bool Backward>
  void line(Curve curve, const Real* x, const Real* other, Real* result, Index length) const {
    Real table[kSigns];  // a copy, which the stores below cannot alias
    std::memcpy(table, curve.table, sizeof table);
    Vec sums[kAbove + kBelow] = {};
    const Unsigned kept_bits = is_signed ? ~Unsigned(0) : ~kSignBit;
    const Real kink = is_signed ? -1 : 0;  // `v` has no slope where `|x|` is not above this
    for_vectors(length, [&](Index at, Index count) FCKAN_LAMBDA {
      const Vec point = load(x + at, count), size = at_most(abs(point), splat(kReach));
      const Vec u = times_sign(size, point), stretch = at_least(abs(point) * (1 / kReach), splat(1));
      const Vec v = Vec(Bits(u) & kept_bits);
      const Point above = horner<kAbove>(table, u), below = horner<kBelow + 1>(table + kAbove, v);
      if constexpr (!Backward) return store(result + at, above.value / below.value * stretch, count);
      const Vec inverse = 1 / below.value, value = above.value * inverse, given = load(other + at, count);
      if (result) {
        const Vec below_slope = size > kink ? Vec(Bits(below.slope) ^ Bits(u) ^ Bits(v)) : Vec{};
        const Vec near = (above.slope - value * below_slope) * inverse,
                  far = times_sign(value, u) * (1 / kReach);
        store(result + at, given * (stretch > 1 ? far : near), count);
      }
      if (!curve.sums) return;
      Vec power = given * (stretch * inverse), below_power = -value * power;
      FCKAN_UNROLL
      for (int k = 0; k < kAbove; ++k, power *= u) sums[k] += power;
      FCKAN_UNROLL
      for (int k = kAbove; k < kAbove + kBelow; ++k) sums[k] += below_power *= v;
    });
    if (!Backward || !curve.sums) return;
    FCKAN_UNROLL
    for (int k = 0; k < kAbove + kBelow; ++k)
      store(curve.sums + k * kLanes, load(curve.sums + k * kLanes) + sums[k]);
  }

  void add_gradient(Curve curve, Real* grad_weight) const {
    for (int k = 0; k < kAbove + kBelow; ++k)
      grad_weight[k] +=
          lane_sum(load(curve.sums + k * kLanes)) * (k < kAbove ? 1 : curve.table[kSigns + k - kAbove]);
  }
};

}  // namespace fckan::FCKAN_ISA
