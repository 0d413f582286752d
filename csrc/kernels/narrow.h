// The products of a layer with few outputs, whose vectors run along the rows of the batch. Lines are padded
// to whole vectors.
#pragma once

#include "dense.h"
#include "expand.h"

namespace fckan::FCKAN_ISA {

// Call `tile(at, vectors)` to cover `size` elements with tiles of `Most` vectors, and then narrower ones.
template <int Most, class Tile>
FCKAN_INLINE void for_tiles(Index size, const Tile& tile, Index at = 0) {
  for (; at + Most * kLanes <= size; at += Most * kLanes) tile(at, Constant<Most>{});
  if constexpr (Most > 1) for_tiles<Most / 2>(size, tile, at);
}

// `y[outputs, size] = a[outputs, depth] · values[depth, size]`. A tile with fewer outputs is made wider, so
// that it still has enough independent sums. Tiles are inlined, because the depth may be very small.
template <Write How>
void multiply_narrow(Scalars a, Source values, Target y, Index outputs, Index size, Index depth) {
  for (Index output = 0; output < outputs;) {
    const Index left_over = outputs - output, count = left_over <= 6 ? left_over : left_over < 10 ? 4 : 6;
    with_constant<6>(count, [&](auto height) {
      constexpr int kHeight = height;
      const Scalars left = {a.data + output * a.row_stride, a.row_stride, a.depth_stride};
      const Target rows = {y[output], y.stride};
      for_tiles<(kHeight == 1 ? 8 : (kHeight <= 3 ? 2 : 1) * kTileVectors)>(
          size, [&](Index at, auto vectors) FCKAN_LAMBDA {
            multiply_in_registers<kHeight, vectors, false>(left, {values.data + at, values.stride},
                                                           {rows.data + at, rows.stride}, vectors * kLanes,
                                                           depth, How);
          });
    });
    output += count;
  }
}

// One input's `grad_x += Σ_g slopes[g] · (weight[g] · grad_y)` for `Lines` coefficients, in registers.
template <int Lines, int Vectors>
FCKAN_INLINE void input_gradient_tile(Source slopes, Source weight, Source grad_y, Real* grad_x,
                                      Index outputs) {
  Vec sums[Lines][Vectors] = {};
  Index output = 0;
  do {
    Vec grads[Vectors];
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v) grads[v] = load(grad_y[output] + v * kLanes);
    FCKAN_UNROLL
    for (int g = 0; g < Lines; ++g) {
      const Vec factor = splat(weight[g][output]);
      FCKAN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[g][v] += factor * grads[v];
    }
  } while (++output < outputs);
  FCKAN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    Vec total = load(grad_x + v * kLanes);
    FCKAN_UNROLL
    for (int g = 0; g < Lines; ++g) total += sums[g][v] * load(slopes[g] + v * kLanes);
    store(grad_x + v * kLanes, total);
  }
}

// The most outputs that `add_narrow_input_gradients` takes. With more, the lines of `grad_y` that a tile
// reads no longer stay in the first-level cache.
constexpr Index kNarrowOutputs = 32;

// Add to each input's line of `grad_x`. `grad_y` has a line for each output.
inline void add_narrow_input_gradients(const Expansion& job, Source weight, Source grad_y, Target grad_x,
                                       Index outputs) {
  const Source slopes = {job.slopes, job.x.stride};
  for_pieces({0, job.lines}, 6, 1, [&](Index first, Index count) {
    with_constant<6>(count, [&](auto lines) {
      constexpr int kLines = lines;
      for (Index input = 0, line = first; input < job.inputs; ++input, line += job.lines)
        for_tiles<(kLines <= 2 ? 2 : 1) * kTileVectors>(
            padded(job.rows), [&](Index at, auto vectors) FCKAN_LAMBDA {
              input_gradient_tile<kLines, vectors>(slopes.at(line, at), weight.at(line, 0), grad_y.at(0, at),
                                                   grad_x[input] + at, outputs);
            });
    });
  });
}

}  // namespace fckan::FCKAN_ISA
