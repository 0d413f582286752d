// The contraction's forward pass for too few rows to fill a vector. The basis is evaluated with vectors
// along the inputs instead, as if they were the rows of one input.
#pragma once

#include "expand.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

// `y[columns] += Σ values · weight` for one row, whose inputs are `job`'s rows.
template <int Vectors, bool Ragged>
__attribute__((noinline)) void add_row_strip(const Expansion job, Source weight, Real* y, Index columns) {
  const Index last = columns - (Vectors - 1) * kLanes;
  // Alternate inputs have sums of their own, so that a narrow strip does not wait on one chain of additions.
  constexpr int kChains = Vectors <= 4 ? 2 : 1;
  Vec sums[kChains][Vectors] = {};
  const auto add = [&](Index input, Vec* to) FCKAN_LAMBDA {
    const Real* line = weight[input * job.coefficients + (job.starts ? job.starts[input] : 0)];
    for (Index k = 0; k < job.lines; ++k, line += weight.stride) {
      const Vec value = splat(job.values[k * job.x.stride + input]);
      FCKAN_UNROLL
      for (int v = 0; v < Vectors; ++v)
        to[v] += value * load(line + v * kLanes, Ragged && v == Vectors - 1 ? last : kLanes);
    }
  };
  Index input = 0;
  for (; input + kChains <= job.rows; input += kChains) {
    FCKAN_UNROLL
    for (int chain = 0; chain < kChains; ++chain) add(input + chain, sums[chain]);
  }
  if (input < job.rows) add(input, sums[0]);
  FCKAN_UNROLL
  for (int v = 0; v < Vectors; ++v)
    write(y + v * kLanes, kChains > 1 ? sums[0][v] + sums[kChains - 1][v] : sums[0][v],
          v == Vectors - 1 ? last : kLanes, Write::add);
}

class FewRows {
 public:
  explicit FewRows(const Contraction<Real>& problem)
      : p_(problem),
        basis_(expander(p_.basis, p_.coefficients, p_.order, p_.uneven)),
        even_knots_(!p_.uneven && (p_.basis == Basis::bs || p_.basis == Basis::relu)) {}

  // Whether this kernel should run `p`. It reads all the weights for each row, so it takes more than one row
  // only if they stay in the cache. Inputs can share a vector only if they can share a grid.
  static bool suits(const Contraction<Real>& p) {
    const bool cached = p.inputs * p.coefficients * p.outputs <= 65536;
    if (p.rows > (cached ? kLanes / 2 : 1) || p.rows >= p.inputs || p.factor || p.derivative) return false;
    const FewRows few(p);
    const Index columns = few.basis_.grid_columns;
    return !columns || few.even_knots_ ||
           !std::memcmp(p.grid, p.grid + columns, (p.inputs - 1) * columns * sizeof(Real));
  }

  void forward() const {
    const double cycles = double(p_.rows) * p_.inputs * (basis_.live + 1) * ceil_div(p_.outputs, kLanes);
    split_forward(p_, Split(p_, cycles, basis_.live), [&](Range rows, Range all, Target y, const Real* bias) {
      const Buffer<Real> x(kBlock), values(basis_.live * kBlock);
      const Buffer<Int> starts(kBlock);
      fill(y.at(rows.begin, 0), bias, rows.size(), p_.outputs);
      for (Index row = rows.begin; row < rows.end; ++row)
        for_pieces(all, kBlock, kLanes, [&](Index first, Index inputs) {
          pack({p_.x + row * p_.inputs + first, 0}, {x, 0}, 1, inputs);
          Expansion job = {{x, kBlock}, inputs, 1, 1, 0, {nullptr, 0}, 1, values};
          if (p_.base_weight) add(job, expander(p_.base, 1, 0, false), p_.base_weight, first, y[row]);
          if (!p_.weight) return;
          job.coefficients = p_.coefficients, job.lines = basis_.live, job.grid = {p_.grid, 0};
          if (job.lines < job.coefficients) job.starts = starts;
          if (even_knots_) job.grid = {to_unit_grid(x, first, inputs), 0};
          add(job, basis_, p_.weight, first, y[row]);
        });
    });
  }

 private:
  static constexpr Index kBlock = 128;

  // Rescale `x` from each input's own even grid to one common grid, and return that grid.
  const Real* to_unit_grid(Real* x, Index first, Index inputs) const {
    static constexpr Real kUnitGrid[] = {0, 1};
    const Real* grid = p_.grid + 2 * first;
    for (Index k = 0; k < inputs; ++k) x[k] = (x[k] - grid[2 * k]) * grid[2 * k + 1];
    return kUnitGrid;
  }

  void add(const Expansion& job, const Expander& basis, const Real* weights, Index first, Real* y) const {
    basis.expand(job);
    const Source weight = Source{weights, p_.outputs}.at(first * job.coefficients, 0);
    for_pieces({0, p_.outputs}, 8 * kLanes, kLanes, [&](Index column, Index width) {
      with_constant<8>(ceil_div(width, kLanes), [&](auto vectors) {
        with_flag(width % kLanes, [&](auto ragged) {
          add_row_strip<vectors, ragged>(job, weight.at(0, column), y + column, width);
        });
      });
    });
  }

  const Contraction<Real>& p_;
  const Expander basis_;
  const bool even_knots_;
};

}  // namespace fckan::FCKAN_ISA
