// Contracting only the live coefficients of a spline, so that the cost does not grow with the grid.
// Vectors run along the outputs, where each live coefficient is a contiguous row of the weights.
#pragma once

#include "expand.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

constexpr int kGatherVectors = 8;
constexpr int gather_rows(int vectors) { return int(least(4, most(1, kRegisters / 2 / vectors))); }

// Add the inputs in `inputs` to `Rows` rows of `y`. `weight` starts at the first of them.
template <int Rows, int Vectors, bool Ragged>
FCKAN_INLINE void gather_tile(const Expansion& job, Range inputs, Index row, Source weight, Target y,
                              Index columns) {
  const Index last = columns - (Vectors - 1) * kLanes, stride = job.x.stride;
  Vec sums[Rows][Vectors] = {};
  const Real* values = job.values + inputs.begin * job.lines * stride + row;
  for (Index input = inputs.begin; input < inputs.end; ++input) {
    const Real* lines[Rows];
    FCKAN_UNROLL
    for (int m = 0; m < Rows; ++m)
      lines[m] = weight[(input - inputs.begin) * job.coefficients + job.starts[input * stride + row + m]];
    for (Index k = 0; k < job.lines; ++k, values += stride) {
      FCKAN_UNROLL
      for (int m = 0; m < Rows; ++m) {
        const Vec value = splat(values[m]);
        const Real* line = lines[m] + k * weight.stride;
        FCKAN_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sums[m][v] +=
              value * (Ragged && v == Vectors - 1 ? load(line + v * kLanes, last) : load(line + v * kLanes));
      }
    }
  }
  FCKAN_UNROLL
  for (int m = 0; m < Rows; ++m) {
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v)
      write(y[row + m] + v * kLanes, sums[m][v], v == Vectors - 1 ? last : kLanes, Write::add);
  }
}

template <int Vectors, bool Ragged>
__attribute__((noinline)) void gather_strip(const Expansion job, Range inputs, Source weight, Target y,
                                            Index columns) {
  constexpr int kRows = gather_rows(Vectors);
  Index row = 0;
  for (; row + kRows <= job.rows; row += kRows)
    gather_tile<kRows, Vectors, Ragged>(job, inputs, row, weight, y, columns);
  if constexpr (kRows > 1)
    for (; row < job.rows; ++row) gather_tile<1, Vectors, Ragged>(job, inputs, row, weight, y, columns);
}

// Whether the rows read each weight often enough to repay an aligned, contiguous copy.
inline bool repays_packing(const Expansion& job) { return job.rows * job.lines >= 16 * job.coefficients; }

constexpr Index kGatherBytes = kRegisters == 32 ? 32768 : 20480;

// `y[rows, columns] += values · weight`.
inline void gather(const Expansion& job, Source weight, Target y, Index columns) {
  for_pieces({0, columns}, kGatherVectors * kLanes, kLanes, [&](Index column, Index width) {
    // As many inputs at a time as have their weights in the first-level cache.
    const Index each = job.coefficients * padded(width);
    const Index group = job.rows * job.lines < 2 * job.coefficients
                            ? job.inputs
                            : most(2, kGatherBytes / Index(sizeof(Real)) / each);
    const bool packs = repays_packing(job) && weight.stride != padded(width);
    const Buffer<Real> strip(packs ? group * each : 0);
    for_pieces({0, job.inputs}, group, 1, [&](Index input, Index count) {
      Source source = weight.at(input * job.coefficients, column);
      if (packs) {
        pack(source, {strip, padded(width)}, count * job.coefficients, width);
        source = {strip, padded(width)};
      }
      with_constant<kGatherVectors>(ceil_div(width, kLanes), [&](auto vectors) {
        with_flag(!packs && width % kLanes, [&](auto ragged) {
          gather_strip<vectors, ragged>(job, {input, input + count}, source, y.at(0, column), width);
        });
      });
    });
  });
}

// Both gradients of one input in one pass over `grad_y`, whose rows are padded. The input's gradient in each
// row is left as the lanes of `partial[row]`.
template <int Live, bool ForInput, bool ForWeight>
__attribute__((noinline)) void scatter_input(const Expansion job, Index input, Source grad_y, Source weight,
                                             Target grad_weight, Vec* partial, Index columns) {
  const Index stride = job.x.stride, corner = input * Live * stride;
  for (Index row = 0; row < job.rows; ++row) {
    const Index start = job.starts[input * stride + row];
    Vec values[Live], slopes[Live], sum{};
    FCKAN_UNROLL
    for (int k = 0; k < Live; ++k) {
      if constexpr (ForWeight) values[k] = splat(job.values[corner + k * stride + row]);
      if constexpr (ForInput) slopes[k] = splat(job.slopes[corner + k * stride + row]);
    }
    const auto step = [&](Index column, auto whole) FCKAN_LAMBDA {
      const auto read = [&](const Real* from)
                            FCKAN_LAMBDA { return whole ? load(from) : load(from, columns - column); };
      const Vec grad = load(grad_y[row] + column);
      if constexpr (ForInput) {
        Vec slope = slopes[0] * read(weight[start] + column);
        FCKAN_UNROLL
        for (int k = 1; k < Live; ++k) slope += slopes[k] * read(weight[start + k] + column);
        sum += slope * grad;
      }
      if constexpr (ForWeight) {
        FCKAN_UNROLL
        for (int k = 0; k < Live; ++k) {
          Real* to = grad_weight[start + k] + column;
          store(to, read(to) + values[k] * grad, whole ? kLanes : columns - column);
        }
      }
    };
    Index column = 0;
    for (; column + kLanes <= columns; column += kLanes) step(column, std::true_type{});
    if (column < columns) step(column, std::false_type{});
    if constexpr (ForInput) partial[row] = sum;
  }
}

constexpr Index kScatterColumns = 1024 / sizeof(Real);

// `grad_x`, a line for each input, is added to if the job has slopes. `grad_weight` may be null.
inline void scatter(const Expansion& job, Source grad_y, Source weight, Target grad_weight, Write how,
                    Target grad_x, Index columns) {
  const Buffer<Vec> partial(padded(job.rows));
  for_pieces({0, columns}, kScatterColumns, kLanes, [&](Index column, Index width) {
    const bool packs = repays_packing(job) && weight.stride != padded(width);
    const Index size = job.coefficients * padded(width);
    const Buffer<Real> strips(packs ? 2 * size : 0);
    for (Index input = 0; input < job.inputs; ++input) {
      const Target result = grad_weight.at(input * job.coefficients, column);
      Source source = weight.at(input * job.coefficients, column);
      Target sums = result;
      if (packs) {
        if (job.slopes) pack(source, {strips, padded(width)}, job.coefficients, width);
        source = {strips, padded(width)};
        sums = {strips + size, padded(width)};
      }
      const Index used = packs ? padded(width) : width;
      if (result.data && (packs || how == Write::assign)) fill(sums, nullptr, job.coefficients, used);
      with_constant<kMaxOrder>(job.lines - 1, [&](auto order) {
        const auto kernel = !result.data  ? scatter_input<order + 1, true, false>
                            : !job.slopes ? scatter_input<order + 1, false, true>
                                          : scatter_input<order + 1, true, true>;
        kernel(job, input, grad_y.at(0, column), source, sums, partial, used);
      });
      if (result.data && packs) copy(sums, result, job.coefficients, width, how);
      if (job.slopes) sum_each(partial, grad_x[input], job.rows, Write::add);
    }
  });
}

}  // namespace fckan::FCKAN_ISA
