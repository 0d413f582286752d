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

// A vector of one input's weights beside its gradient. A strip holds `pitch` of them, one for each
// coefficient, for each vector of outputs, so that all that a row touches is at fixed offsets from one
// address.
struct Slot {
  Vec weight, gradient;
};

// Both gradients of one input in one pass over `grad_y`, whose rows are padded. The input's gradient in each
// row is left as the lanes of `partial[row]`.
template <int Live, bool ForInput, bool ForWeight>
__attribute__((noinline)) void scatter_input(const Expansion& job, Index input, Source grad_y, Slot* strip,
                                             Index pitch, Index vectors, Vec* partial) {
  const Index stride = job.x.stride, rows = job.rows;
  const Int* starts = job.starts + input * stride;
  const Source all_values = Source{job.values, stride}.at(input * Live, 0),
               all_slopes = Source{job.slopes, stride}.at(input * Live, 0);
  for (Index row = 0; row < rows; ++row) {
    Vec values[Live], slopes[Live], sum{};
    FCKAN_UNROLL
    for (int k = 0; k < Live; ++k) {
      if constexpr (ForWeight) values[k] = splat(all_values[k][row]);
      if constexpr (ForInput) slopes[k] = splat(all_slopes[k][row]);
    }
    Index v = 0, at = starts[row];
    do {
      Slot* slots = strip + at;
      const Vec grad = load(grad_y[row] + v * kLanes);
      if constexpr (ForInput) {
        Vec slope = slopes[0] * slots[0].weight;
        FCKAN_UNROLL
        for (int k = 1; k < Live; ++k) slope += slopes[k] * slots[k].weight;
        sum += slope * grad;
      }
      if constexpr (ForWeight) {
        FCKAN_UNROLL
        for (int k = 0; k < Live; ++k) slots[k].gradient += values[k] * grad;
      }
      at += pitch;
    } while (++v < vectors);
    if constexpr (ForInput) partial[row] = sum;
  }
}

// `grad_x`, a line for each input, is added to if the job has slopes. `grad_weight` may be null.
inline void scatter(const Expansion& job, Source grad_y, Source weight, Target grad_weight, Write how,
                    Target grad_x, Index columns) {
  const Index pitch = job.coefficients | 1;  // odd, or loads would seem to alias stores 4 KB away
  const Index most_vectors = most(256 / kVectorBytes, kGatherBytes * 2 / 3 / (pitch * Index(sizeof(Slot))));
  const Buffer<Vec> partial(padded(job.rows));
  const Buffer<Slot> strip(pitch * least(most_vectors, ceil_div(columns, kLanes)));
  decltype(&scatter_input<2, true, true>) kernel = nullptr;
  with_constant<kMaxOrder>(job.lines - 1, [&](auto order) {
    kernel = !grad_weight.data ? scatter_input<order + 1, true, false>
             : !job.slopes     ? scatter_input<order + 1, false, true>
                               : scatter_input<order + 1, true, true>;
  });
  for_pieces({0, columns}, most_vectors * kLanes, kLanes, [&](Index column, Index width) {
    const Index coefficients = job.coefficients;
    for (Index input = 0; input < job.inputs; ++input) {
      const Source source = weight.at(input * coefficients, column);
      const Target result = grad_weight.at(input * coefficients, column);
      for (Index g = 0; g < coefficients; ++g)
        for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA {
          strip[k / kLanes * pitch + g] = {load(source[g] + k, count), Vec{}};
        });
      kernel(job, input, grad_y.at(0, column), strip, pitch, ceil_div(width, kLanes), partial);
      for (Index g = 0; g < coefficients && result.data; ++g)
        for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA {
          write(result[g] + k, strip[k / kLanes * pitch + g].gradient, count, how);
        });
      if (job.slopes) sum_each(partial, grad_x[input], job.rows, Write::add);
    }
  });
}

}  // namespace fckan::FCKAN_ISA
