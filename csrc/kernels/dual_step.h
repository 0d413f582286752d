// What a step of dual_plan.h works on: a block of rows whose values are dual numbers.
#pragma once

#include "../steps.h"
#include "dual.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

// A line for each feature, with a number for each vector of the block's rows. To a matrix product, a line's
// parts and rows are all just columns.
template <int Order>
struct Lines {
  Real* data;  // null for a gradient that is not wanted
  Index stride;

  FCKAN_INLINE Dual<Order>* operator[](Index line) const {
    return reinterpret_cast<Dual<Order>*>(data + line * stride);
  }
  Lines from(Index line) const { return {data + line * stride, stride}; }
  Target columns() const { return {data, stride}; }
};

// The gradient of one of a step's tensors.
struct WeightGradient {
  Real* data;        // null if it is not wanted
  Index row_stride;  // 0 if it is a sum over the rows, which starts at 0
  Index rows;

  // Add in the block's contributions to `count` weights from `first` on. `shares` holds them as
  // `[vector][count]`. It must have room for `kLanes` more vectors, and is overwritten.
  void take(Index first, Index count, Vec* shares) const {
    if (!data) return;
    if (row_stride) {
      for (Index row = 0; row < rows; row += kLanes, shares += count)
        transpose<false>({reinterpret_cast<Real*>(shares), kLanes}, Target{data, row_stride}.at(row, first),
                         count, least(kLanes, rows - row));
      return;
    }
    for (Index k = 0; k < count; ++k) {
      Vec sum = shares[k];
      for (Index v = 1; v * kLanes < rows; ++v) sum += shares[v * count + k];
      shares[k] = sum;
    }
    for (Index k = count; k < padded(count); ++k) shares[k] = Vec{};
    for (Index k = 0; k < count; k += kLanes)
      write(data + first + k, lane_sums(shares + k), count - k, Write::add);
  }

  // `take`, with the contributions computed by `share(weight, vector)`.
  template <class Share>
  FCKAN_INLINE void collect(Index first, Index count, const Share& share) const {
    if (!data) return;
    const Index vectors = ceil_div(rows, kLanes);
    const Buffer<Vec> shares(vectors * count + kLanes);
    for (Index k = 0; k < count; ++k)
      for (Index v = 0; v < vectors; ++v) shares[v * count + k] = share(k, v);
    take(first, count, shares);
  }
};

// The fields of a `DualStep` that do not depend on the order of its dual numbers.
struct BlockStep {
  const Step& step;
  Index vectors;  // how many vectors the block's rows fill
  const Real* tensors[kStepTensors];
  WeightGradient grads[kStepTensors];

  // The rest is for edge_tables.h.
  View<const Vec> points;  // the first input's lines, with their values `parts` apart
  int parts, last;
  const Real* joined;
  Vec *bases, *edges;  // tables that are kept for the other pass and the other repeats, or null
  bool ready;          // whether those tables are already filled for this block

  Vec point(Index input, Index vector) const { return points[input][vector * parts]; }
};

template <int Order>
struct DualStep : BlockStep {
  using Number = Dual<Order>;

  Lines<Order> inputs[kMaxBranches], y;
  Lines<Order> grad_inputs[kMaxBranches], grad_y;  // a backward pass adds to `grad_inputs`

  Index columns() const { return vectors * Number::kParts * kLanes; }
  Vec weight(int tensor, Index k) const { return splat(tensors[tensor] ? tensors[tensor][k] : 0); }

  // Call `body(feature, vector)` for each number of the output.
  template <class Body>
  FCKAN_INLINE void each(const Body& body) const {
    for (Index k = 0; k < step.width; ++k)
      for (Index v = 0; v < vectors; ++v) body(k, v);
  }

  void start_from_bias(int tensor) const {
    each([&](Index k, Index v) FCKAN_LAMBDA { y[k][v] = weight(tensor, k); });
  }

  void bias_gradient(int tensor) const {
    grads[tensor].collect(0, step.width,
                          [&](Index k, Index v) FCKAN_LAMBDA { return highest(grad_y[k][v]); });
  }
};

}  // namespace fckan::FCKAN_ISA
