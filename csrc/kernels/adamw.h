// `torch.optim.AdamW`'s update. The moments of a spline's unused coefficients decay to 0, not into denormals.
#pragma once

#include "../steps.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

inline void adamw(const AdamW<Real>& p) {
  const Real kept = Real(1 - p.learning_rate * p.weight_decay), epsilon = Real(p.epsilon);
  const Real rate = Real(p.learning_rate / (1 - __builtin_pow(p.beta1, p.count)));
  const Real unbias = Real(1 / __builtin_sqrt(1 - __builtin_pow(p.beta2, p.count)));
  const Real mean_rate = Real(1 - p.beta1), square_rate = Real(1 - p.beta2), beta2 = Real(p.beta2);
  const int parts = useful_threads(p.threads, 12.0 * p.size / kLanes);
  const auto work = [&](int part) {
    const Range range = share(p.size, part, parts, kLanes);
    for_vectors(range.size(), [&](Index k, Index count) FCKAN_LAMBDA {
      const Index at = range.begin + k;
      const Vec grad = load(p.grad + at, count), before = load(p.mean + at, count);
      const Vec mean = before + mean_rate * (grad - before);
      const Vec square = beta2 * load(p.square + at, count) + square_rate * grad * grad;
      store(p.mean + at, mean, count), store(p.square + at, square, count);
      store(p.weight + at,
            kept * load(p.weight + at, count) - rate * mean / (sqrt(square) * unbias + epsilon), count);
    });
  };
  run_tasks(parts, p.threads, task(work), {});
}

}  // namespace fckan::FCKAN_ISA
