// A contraction's weight gradients for each sample, where a sample is one row or a few. One sample would fill
// vectors badly, so the basis is expanded for many samples at once.
#pragma once

#include "contraction.h"

namespace fckan::FCKAN_ISA {

// The most rows of a sample that use `multiply_shallow`. With more, the tiles of `multiply` are faster.
constexpr Index kShallow = 2;

// `p.rows` counts the rows of all samples, and each gradient has a leading axis of `samples`.
inline void contraction_per_sample(const Contraction<Real>& p, Index samples) {
  const Blocking blocking(p, Blocking::kAllLines);
  const Index rows = p.rows / samples;
  const int parts = int(least(samples, useful_threads(p.threads, 2 * blocking.cycles)));
  Real* const gradients[] = {p.weight ? p.grad_weight : p.grad_base_weight, p.grad_base_weight};
  const auto work = [&](int part) {
    const Panels panels(p, blocking);
    const Buffer<Real> buffer(blocking.block_rows * padded(p.outputs));
    const Target grads = {buffer, padded(p.outputs)};
    for_pieces(share(samples, part, parts), blocking.block_rows / rows, 1, [&](Index first, Index count) {
      pack(Source{p.grad_y, p.outputs}.at(first * rows, 0), grads, count * rows, p.outputs);
      for_pieces({0, p.inputs}, blocking.block_inputs, kLanes, [&](Index start, Index inputs) {
        panels.expand(first * rows, count * rows, start, inputs,
                      [&](int t, Index input, const Expansion& job) {
                        const Index per_input = job.coefficients * p.outputs, lines = job.inputs * job.lines;
                        for (Index k = 0; k < count; ++k) {
                          const Scalars values = {job.values + k * rows, job.x.stride, 1};
                          Real* const to = gradients[t] + ((first + k) * p.inputs + input) * per_input;
                          if (rows > kShallow)
                            multiply(values, grads.at(k * rows, 0), {to, p.outputs}, lines, p.outputs, rows,
                                     Write::assign);
                          else
                            multiply_shallow(values, grads.at(k * rows, 0), to,
                                             (p.inputs - input) * per_input, lines, p.outputs, rows);
                        }
                      });
      });
    });
  };
  run_tasks(parts, p.threads, task(work), {});
}

}  // namespace fckan::FCKAN_ISA
