// An element-wise curve for each group of features. activation_curves.h has the formulas.
#pragma once

#include "activation_curves.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

// Run one thread's rows. It takes as many groups at a time as can keep their tables in the first-level cache.
template <class Formula, bool Backward>
void activation_rows(const Activation<Real>& p, Range all_rows, Real* grad_weight) {
  constexpr Index kRows = 256;  // summing each block of rows first reduces rounding error
  const Formula formula(p);
  const Index width = p.inputs / p.outputs, table_size = formula.table_size;
  const Index sums_size = grad_weight ? formula.sums_size : 0;
  const Index chunk = least(p.outputs, most(kLanes, 4096 / (table_size + sums_size)));
  const bool along_rows = width < least(2 * kLanes, all_rows.size());
  const Buffer<Real> tables(chunk * table_size), sums(chunk * sums_size);
  const Buffer<Real> tiles(along_rows ? 3 * kLanes * kRows : 0);
  const Source x = {p.x, p.inputs}, other = {Backward ? p.grad_y : p.offset, p.inputs}, grid = {p.grid, 2};
  const Target result = {Backward ? p.grad_x : p.y, p.inputs};
  if (grad_weight) fill({grad_weight, p.coefficients}, nullptr, p.outputs, p.coefficients);

  for_pieces({0, p.outputs}, chunk, 1, [&](Index first, Index groups) {
    for (Index g = 0; g < groups; ++g)
      formula.tabulate(p.weight + (first + g) * p.coefficients, tables + g * table_size);
    const auto curve = [&](Index g) {
      return Curve{grid.at(first + g, 0).data, tables + g * table_size,
                   grad_weight ? sums + g * sums_size : nullptr};
    };
    for_pieces(all_rows, kRows, kLanes, [&](Index row, Index rows) {
      if (grad_weight) std::memset(sums, 0, groups * sums_size * sizeof(Real));
      for (Index r = row; r < row + rows && !along_rows; ++r)
        for (Index g = 0, column = first * width; g < groups; ++g, column += width)
          formula.template line<Backward>(curve(g), x[r] + column, other.at(r, column).data,
                                          result.at(r, column).data, width);
      for (Index k = 0; k < groups * width && along_rows; k += kLanes) {
        const Index column = first * width + k, columns = least(kLanes, groups * width - k);
        const Target xs = {tiles, kRows}, others = xs.at(kLanes, 0), results = xs.at(2 * kLanes, 0);
        transpose<true>(x.at(row, column), xs, rows, columns);
        if (other.data) transpose<true>(other.at(row, column), others, rows, columns);
        for (Index n = 0; n < columns; ++n)
          formula.template line<Backward>(curve((k + n) / width), xs[n], others[n],
                                          result.data ? results[n] : nullptr, rows);
        if (result.data) transpose<false>(results, result.at(row, column), columns, rows);
      }
      for (Index g = 0; g < groups && grad_weight; ++g)
        formula.add_gradient(curve(g), grad_weight + (first + g) * p.coefficients);
    });
  });
}

template <bool Backward>
void activation(const Activation<Real>& p) {
  const int parts = int(least(p.rows, useful_threads(p.threads, 16.0 * p.rows * p.inputs / kLanes)));
  const PartialSums sums(Backward ? p.grad_weight : nullptr, p.outputs * p.coefficients, parts);
  const auto run =
      p.rational ? activation_rows<RationalFormula, Backward> : activation_rows<SplineFormula, Backward>;
  const auto work = [&](int part) { run(p, share(p.rows, part, parts), sums[part]); };
  parallel(parts, p.threads, work, Backward && p.grad_weight, [&](int part) { sums.add_up(part, parts); });
}

}  // namespace fckan::FCKAN_ISA
