// The usual losses, as `torch.nn.functional` defines them, with their gradients.
#pragma once

#include "../steps.h"
#include "math.h"
#include "matrix.h"

namespace fckan::FCKAN_ISA {

// A loss that treats each output separately, and its slope in the output.
FCKAN_INLINE Point elementwise_loss(Loss loss, Real setting, Vec y, Vec target) {
  const Vec error = y - target, size = abs(error);
  switch (loss) {
    case Loss::squared: return {error * error, 2 * error};
    case Loss::absolute: return {size, error > 0 ? splat(1) : error < 0 ? splat(-1) : Vec{}};
    case Loss::huber: {
      const Vec limited = clamp(error, -setting, setting);
      return {limited * (error - limited / 2), limited};
    }
    default: {
      Vec softplus = decay(1, abs(y));
      for (int lane = 0; lane < kLanes; ++lane)
        softplus[lane] =
            kSingle ? Real(__builtin_log1pf(softplus[lane])) : Real(__builtin_log1p(softplus[lane]));
      return {at_least(y, Vec{}) - y * target + softplus, Sigmoid(y).value - target};
    }
  }
}

// The cross-entropy of one row's `logits`. It writes the gradient, times `factor`.
inline Real cross_entropy(const Real* logits, Index classes, Index label, Real smoothing, Real factor,
                          Real* grad) {
  Real largest = logits[0], total = 0;
  for (Index k = 0; k < classes; ++k) largest = logits[k] > largest ? logits[k] : largest, total += logits[k];
  Vec sums{};
  for_vectors(classes, [&](Index k, Index count) FCKAN_LAMBDA {
    const Vec odds = first_lanes(decay(1, abs(largest - load(logits + k, count))), count);
    sums += odds, store(grad + k, odds, count);
  });
  const Real sum = lane_sum(sums), even = smoothing / classes;
  for_vectors(classes, [&](Index k, Index count) FCKAN_LAMBDA {
    store(grad + k, (load(grad + k, count) / sum - even) * factor, count);
  });
  grad[label] -= (1 - smoothing) * factor;
  const Real expected = smoothing ? (1 - smoothing) * logits[label] + even * total : logits[label];
  return (kSingle ? Real(__builtin_logf(sum)) : Real(__builtin_log(sum))) + (largest - expected);
}

// One batch. It has `targets` or `labels`, and `weights` for its rows unless those are null.
struct Batch {
  Index rows, outputs;
  const Real *y, *targets, *weights;
  const std::int64_t* labels;

  // Writes the gradient of the batch's mean loss, and returns that mean.
  double mean_loss(Loss loss, Real setting, Real scale, Real* grad) const {
    double total = 0;
    if (loss == Loss::cross_entropy) {
      for (Index r = 0; r < rows; ++r) {
        const Real factor = (weights ? weights[r] : 1) * scale / rows;
        total +=
            factor * cross_entropy(y + r * outputs, outputs, labels[r], setting, factor, grad + r * outputs);
      }
      return total;
    }
    // `grad` first holds each element's share of the mean.
    const Real share = scale / (rows * outputs);
    for (Index r = 0; r < rows && weights; ++r)
      for (Index k = 0; k < outputs; ++k) grad[r * outputs + k] = weights[r] * share;
    Vec sums{};
    for_vectors(rows * outputs, [&](Index k, Index count) FCKAN_LAMBDA {
      const Point point = elementwise_loss(loss, setting, load(y + k, count), load(targets + k, count));
      const Vec factor = weights ? load(grad + k, count) : splat(share);
      sums += first_lanes(point.value * factor, count), store(grad + k, point.slope * factor, count);
    });
    return lane_sum(sums);
  }
};

}  // namespace fckan::FCKAN_ISA
