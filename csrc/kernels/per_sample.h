// A contraction's weight gradients for each sample, where a sample is a row or a few. So few would fill
// vectors badly, so the basis is expanded for many samples at once.
#pragma once

#include "contraction.h"

namespace fckan::FCKAN_ISA {

// `p.rows` counts the rows of all samples, and each gradient has a leading axis of `samples`.
inline void contraction_per_sample(const Contraction<Real>& p, Index samples) {
  const Blocking blocking(p, Blocking::kAllLines);
  const Index rows = p.rows / samples;
  const int parts = int(least(samples, useful_threads(p.threads, 2 * blocking.cycles)));
  Real* const gradients[] = {p.weight ? p.grad_weight : p.grad_base_weight, p.grad_base_weight};
  const auto work = [&](int part) {
    const Panels panels(p, blocking);
    for_pieces(share(samples, part, parts), blocking.block_rows / rows, 1, [&](Index first, Index count) {
      for_pieces({0, p.inputs}, blocking.block_inputs, kLanes, [&](Index start, Index inputs) {
        panels.expand(first * rows, count * rows, start, inputs,
                      [&](int t, Index input, const Expansion& job) {
                        for (Index k = 0; k < count; ++k) {
                          const Index line = ((first + k) * p.inputs + input) * job.coefficients;
                          multiply({job.values + k * rows, job.x.stride, 1},
                                   Source{p.grad_y, p.outputs}.at((first + k) * rows, 0),
                                   Target{gradients[t], p.outputs}.at(line, 0), job.inputs * job.lines,
                                   p.outputs, rows, Write::assign);
                        }
                      });
      });
    });
  };
  run_tasks(parts, p.threads, task(work), {});
}

}  // namespace fckan::FCKAN_ISA
