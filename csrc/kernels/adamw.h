// `torch.optim.AdamW`'s update. The moments of a spline's unused coefficients decay to 0, not into denormals.
#pragma once

#include "../steps.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

// What undoes the moments' start at 0 after `count` updates. A network's parameters can usually share it.
struct BiasCorrection {
  double count, mean, root_square_inverse;

  BiasCorrection(double count, double beta1, double beta2)
      : count(count),
        mean(1 - __builtin_pow(beta1, count)),
        root_square_inverse(1 / __builtin_sqrt(1 - __builtin_pow(beta2, count))) {}
};

inline void update(const AdamW<Real>& p, const BiasCorrection& correction) {
  const Real kept = Real(1 - p.learning_rate * p.weight_decay), epsilon = Real(p.epsilon);
  const Real rate = Real(p.learning_rate / correction.mean), unbias = Real(correction.root_square_inverse);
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

inline void adamw(const AdamW<Real>& p) { update(p, {p.count, p.beta1, p.beta2}); }

}  // namespace fckan::FCKAN_ISA
