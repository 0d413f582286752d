// An element-wise B-spline for each group of features: the contraction with one input and one output in each
// group. With a single curve to evaluate, it pays to turn it into a polynomial on each interval first.
#pragma once

#include "splines.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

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

struct Curve {
  const Real *grid, *table;
  Quad* moments;  // [piece][copy][quad], or null
};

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

// In the forward pass, `result = other + curve(x)`. In the backward pass, `other` is the output's gradient,
// and `result` is the input's gradient or null. `Usual` means a cubic whose table fits in two registers.
template <bool Backward, bool Usual>
void curve_line(const Pieces& pieces, Curve curve, const Real* x, const Real* other, Real* result,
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
    if (Backward && curve.moments) {
      Vec powers[kQuad * quads(Usual ? 3 : kMaxOrder)];
      powers[0] = given;
      const int terms = kQuad * quads(order);
#pragma GCC unroll 4
      for (int power = 1; power < terms; ++power) powers[power] = powers[power - 1] * fraction;
      add_moments(powers, piece, order, curve.moments);
    }
  });
}

// Run one thread's rows. It takes as many groups at a time as can keep their tables in the first-level cache.
template <bool Backward>
void activation_rows(const Activation<Real>& p, Range all_rows, Real* grad_weight) {
  constexpr Index kRows = 256;  // summing each block of rows first reduces rounding error
  const Pieces pieces(p);
  const auto line =
      p.order == 3 && pieces.size == 2 * kLanes ? curve_line<Backward, true> : curve_line<Backward, false>;
  const Index width = p.inputs / p.outputs, table_size = (p.order + 1) * pieces.size;
  const Index pitch = kQuad * quads(p.order), moments_size = grad_weight ? pieces.count() * pitch : 0;
  const Index chunk = least(p.outputs, most(kLanes, 4096 / (table_size + kQuad * moments_size)));
  const bool along_rows = width < least(2 * kLanes, all_rows.size());
  const Buffer<Real> tables(chunk * table_size), spaced(pieces.size + p.order);
  const Buffer<Real> tiles(along_rows ? 3 * kLanes * kRows : 0);
  const Buffer<Quad> moments(chunk * moments_size);
  const Source x = {p.x, p.inputs}, other = {Backward ? p.grad_y : p.offset, p.inputs};
  const Target result = {Backward ? p.grad_x : p.y, p.inputs};
  if (grad_weight) fill({grad_weight, p.coefficients}, nullptr, p.outputs, p.coefficients);

  for_pieces({0, p.outputs}, chunk, 1, [&](Index first, Index groups) {
    for (Index g = 0; g < groups; ++g)
      pieces.tabulate(p.weight + (first + g) * p.coefficients, spaced,
                      {tables + g * table_size, pieces.size});
    const auto curve = [&](Index g) {
      return Curve{p.grid + 2 * (first + g), tables + g * table_size,
                   grad_weight ? moments + g * moments_size : nullptr};
    };
    for_pieces(all_rows, kRows, kLanes, [&](Index row, Index rows) {
      if (grad_weight) std::memset(moments, 0, groups * moments_size * sizeof(Quad));
      for (Index r = row; r < row + rows && !along_rows; ++r)
        for (Index g = 0, column = first * width; g < groups; ++g, column += width)
          line(pieces, curve(g), x[r] + column, other[r] + column, result.at(r, column).data, width);
      for (Index k = 0; k < groups * width && along_rows; k += kLanes) {
        const Index column = first * width + k, columns = least(kLanes, groups * width - k);
        const Target xs = {tiles, kRows}, others = xs.at(kLanes, 0), results = xs.at(2 * kLanes, 0);
        transpose<true>(x.at(row, column), xs, rows, columns);
        transpose<true>(other.at(row, column), others, rows, columns);
        for (Index n = 0; n < columns; ++n)
          line(pieces, curve((k + n) / width), xs[n], others[n], result.data ? results[n] : nullptr, rows);
        if (result.data) transpose<false>(results, result.at(row, column), columns, rows);
      }
      for (Index g = 0; g < groups && grad_weight; ++g)
        for (Index piece = 1; piece + 1 < pieces.count(); ++piece) {
          Quad* copies = curve(g).moments + piece * pitch;
          for (Index k = pitch - 1; k >= quads(p.order); --k) copies[k - quads(p.order)] += copies[k];
          pieces.add_gradient(piece, reinterpret_cast<Real*>(copies),
                              grad_weight + (first + g) * p.coefficients);
        }
    });
  });
}

template <bool Backward>
void activation(const Activation<Real>& p) {
  const int parts = int(least(p.rows, useful_threads(p.threads, 16.0 * p.rows * p.inputs / kLanes)));
  const PartialSums sums(Backward ? p.grad_weight : nullptr, p.outputs * p.coefficients, parts);
  const auto work = [&](int part) { activation_rows<Backward>(p, share(p.rows, part, parts), sums[part]); };
  parallel(parts, p.threads, work, Backward && p.grad_weight, [&](int part) { sums.add_up(part, parts); });
}

}  // namespace fckan::FCKAN_ISA
