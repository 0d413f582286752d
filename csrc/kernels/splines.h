// The bases on knots, of which `Order + 1` curves are live at a point.
#pragma once

#include "bases.h"

namespace fckan::FCKAN_ISA {

// The knots around a vector of points. Knot 0 starts the interval that holds the point, and `first` is the
// first curve that is live there; near the ends it may not exist. Off the grid it is `kNowhere`.
constexpr Int kNowhere = -64;

template <int Order>
struct EvenKnots {
  IntVec first;
  Vec fraction;
  Real density;

  FCKAN_INLINE void locate(Vec x, BasisSettings settings) {
    density = settings.grid[1];
    const Vec steps = (x - settings.grid[0]) * density;
    const auto inside = (steps >= Real(-Order)) & (steps < Real(settings.coefficients));
    // The select also keeps the product above from fusing with a sum, so knots fall where the reference's do.
    const Vec kept = inside ? steps : splat(kNowhere);
    const Vec nearest = (kept + kRounder) - kRounder, whole = nearest > kept ? nearest - 1 : nearest;
    first = IntVec(Bits(whole + kRounder) - Bits(splat(kRounder)));
    fraction = kept - whole;
  }

  // The distance past a knot, and the reciprocal of the gap between two, in units of `1 / density`.
  FCKAN_INLINE Vec past(int knot) const { return fraction - Real(knot); }
  FCKAN_INLINE Vec inverse_gap(int from, int to) const { return splat(Real(1) / (to - from)); }
};

template <int Order>
struct UnevenKnots {
  IntVec first;
  Vec x, knots[2 * Order + 2];
  static constexpr Real density = 1;

  FCKAN_INLINE void locate(Vec point, BasisSettings settings) {
    const Real* table = settings.grid;
    const Int size = settings.coefficients + Order + 1;
    const auto inside = (point >= table[0]) & (point < table[size - 1]);
    x = inside ? point : splat(table[0]);
    IntVec interval{};
    for (Int left = size - 1; left > 1; left -= left / 2)
      interval = x >= look_up(table, size, interval + left / 2) ? interval + left / 2 : interval;
    first = inside ? interval - Order : IntVec{} + kNowhere;
    FCKAN_UNROLL
    for (int k = 0; k < 2 * Order + 2; ++k) {
      const IntVec index = interval + (k - Order);
      knots[k] = look_up(table, size, index < 0 ? IntVec{} : index < size ? index : IntVec{} + (size - 1));
    }
  }

  FCKAN_INLINE Vec past(int knot) const { return x - knots[Order + knot]; }
  FCKAN_INLINE Vec inverse_gap(int from, int to) const {
    const Vec gap = knots[Order + to] - knots[Order + from];
    return gap > Real(1e-18) ? 1 / gap : Vec{};  // MIN_GAP of the reference
  }
};

// Each basis below writes the `derivative`-th derivative of the live curves to `values`.

struct BSpline {
  // Cox-de Boor. Differentiating turns the weights of its last rounds into constants.
  template <int Order, class Knots>
  FCKAN_INLINE static void at(const Knots& knots, int derivative, Vec* __restrict values) {
    values[0] = derivative > Order ? Vec{} : splat(1);
    FCKAN_UNROLL
    for (int degree = 1; degree <= Order; ++degree) {
      const bool differentiated = degree + derivative > Order;
      const Vec rate = splat(degree * knots.density);
      Vec rising{};
      FCKAN_UNROLL
      for (int k = 0; k < degree; ++k) {
        const Vec share = values[k] * knots.inverse_gap(k + 1 - degree, k + 1);
        values[k] = rising - share * (differentiated ? rate : knots.past(k + 1));
        rising = share * (differentiated ? rate : knots.past(k + 1 - degree));
      }
      values[degree] = rising;
    }
  }
};

struct ReLUBump {
  // The second and higher derivatives of the bump 16 a² (1 - a)².
  static constexpr Polynomial<3> kHigher[kMaxDerivative] = {{{32, -192, 192}}, {{-192, 384}}, {{384}}, {}};

  template <int Order, class Knots>
  FCKAN_INLINE static void at(const Knots& knots, int derivative, Vec* __restrict values) {
    if (__builtin_expect(derivative > 1, 0)) {
      for (int k = 0; k <= Order; ++k) {
        const Vec inverse = knots.inverse_gap(k - Order, k + 1), rate = inverse * knots.density;
        values[k] = kHigher[derivative - 2](knots.past(k - Order) * inverse);
        for (int n = 0; n < derivative; ++n) values[k] *= rate;
      }
      return;
    }
    FCKAN_UNROLL
    for (int k = 0; k <= Order; ++k) {
      const Vec inverse = knots.inverse_gap(k - Order, k + 1), along = knots.past(k - Order) * inverse;
      const Vec root = 4 * along * (1 - along);
      values[k] = root * (derivative ? (8 - 16 * along) * inverse * knots.density : root);
    }
  }
};

}  // namespace fckan::FCKAN_ISA
