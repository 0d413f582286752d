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

// How many bytes of weights `gather` expects to stay in the first-level cache.
constexpr Index kGatherBytes = kRegisters == 32 ? 32768 : 20480;

// `y[rows, columns] += values · weight`.
inline void gather(const Expansion& job, Source weight, Target y, Index columns) {
  for_pieces({0, columns}, kGatherVectors * kLanes, kLanes, [&](Index column, Index width) {
    // Take as many inputs at a time as can keep their weights in the first-level cache.
    const Index each = job.coefficients * padded(width);
    const Index group = job.rows * job.lines < 2 * job.coefficients
                            ? job.inputs
                            : most(2, kGatherBytes / Index(sizeof(Real)) / each);
    // An aligned, contiguous copy is worth making if the rows read each weight often.
    const bool packs = job.rows * job.lines >= 16 * job.coefficients && weight.stride != padded(width);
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

// One input's rows, in a linked list for each first live coefficient. `heads[start]` is a list's first row,
// `next[row]` the row after `row`, and -1 ends a list.
struct Chains {
  std::int32_t *heads, *next;

  void link(const Int* starts, Index rows, Index count) const {
    std::memset(heads, -1, count * sizeof *heads);
    for (Index row = rows - 1; row >= 0; --row)
      next[row] = std::exchange(heads[starts[row]], std::int32_t(row));
  }
};

constexpr int scatter_vectors(int live) { return int(least(4, most(1, kRegisters / 2 / live))); }

// Both gradients of one input in one pass over a strip of `grad_y`, whose rows are padded. The rows of a
// chain share their weights, so those weights' gradients stay in registers and no store waits for another.
// The input's gradient in each row is added to the lanes of `partial[row]`.
template <int Live, int Vectors, bool ForInput, bool ForWeight>
__attribute__((noinline)) void scatter_strip(const Expansion& job, Index input, Chains chains, Source grad_y,
                                             Source weight, Target grad_weight, Write how, Vec* partial,
                                             Index columns) {
  const Index last = columns - (Vectors - 1) * kLanes, coefficients = job.coefficients;
  const Source values = Source{job.values, job.x.stride}.at(input * Live, 0),
               slopes = Source{job.slopes, job.x.stride}.at(input * Live, 0);
  // A window of `Live` coefficients slides over the grid, so each weight is read once and each gradient
  // written once.
  Vec weights[Live][Vectors] = {}, sums[Live][Vectors] = {};
  for (Index start = 1 - Live; start < coefficients; ++start) {
    const bool whole = start + Live <= coefficients;
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      FCKAN_UNROLL
      for (int k = 1; k < Live; ++k) weights[k - 1][v] = weights[k][v], sums[k - 1][v] = sums[k][v];
      sums[Live - 1][v] = Vec{};
      if (ForInput && whole)
        weights[Live - 1][v] = load(weight[start + Live - 1] + v * kLanes, v == Vectors - 1 ? last : kLanes);
    }
    if (start < 0) continue;
    for (Index row = whole ? chains.heads[start] : -1; row >= 0; row = chains.next[row]) {
      Vec grads[Vectors];
      FCKAN_UNROLL
      for (int v = 0; v < Vectors; ++v) grads[v] = load(grad_y[row] + v * kLanes);
      Vec total = ForInput ? partial[row] : Vec{};
      FCKAN_UNROLL
      for (int k = 0; k < Live; ++k) {
        Vec dot = weights[k][0] * grads[0];
        FCKAN_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          if (v) dot += weights[k][v] * grads[v];
          if constexpr (ForWeight) sums[k][v] += values[k][row] * grads[v];
        }
        if constexpr (ForInput) total += slopes[k][row] * dot;
      }
      if constexpr (ForInput) partial[row] = total;
    }
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v)
      if constexpr (ForWeight)
        write(grad_weight[start] + v * kLanes, sums[0][v], v == Vectors - 1 ? last : kLanes, how);
  }
}

// The backward pass of `gather`. If the job has slopes, it adds to `grad_x`, which has a line for each input.
// `grad_weight` may be null.
inline void scatter(const Expansion& job, Source grad_y, Source weight, Target grad_weight, Write how,
                    Target grad_x, Index columns) {
  const Buffer<Vec> partial(padded(job.rows));
  const Buffer<std::int32_t> heads(job.coefficients), next(job.rows);
  const Chains chains = {heads, next};
  with_constant<kMaxOrder>(job.lines - 1, [&](auto order) {
    constexpr int kLive = order + 1, kMost = scatter_vectors(kLive);
    for (Index input = 0; input < job.inputs; ++input) {
      chains.link(job.starts + input * job.x.stride, job.rows, job.coefficients);
      for (Index row = 0; row < job.rows; ++row) partial[row] = Vec{};
      for (Index column = 0; column < columns; column += kMost * kLanes) {
        const Index width = least(kMost * kLanes, columns - column), line = input * job.coefficients;
        with_constant<kMost>(ceil_div(width, kLanes), [&](auto vectors) {
          const auto kernel = !grad_weight.data ? scatter_strip<kLive, vectors, true, false>
                              : !job.slopes     ? scatter_strip<kLive, vectors, false, true>
                                                : scatter_strip<kLive, vectors, true, true>;
          kernel(job, input, chains, grad_y.at(0, column), weight.at(line, column),
                 grad_weight.at(line, column), how, partial, width);
        });
      }
      if (job.slopes) sum_each(partial, grad_x[input], job.rows, Write::add);
    }
  });
}

}  // namespace fckan::FCKAN_ISA
