// Many training steps in one call: for each batch, gather its rows, take both passes, and update the weights.
#pragma once

#include "adamw.h"
#include "assembly.h"
#include "losses.h"

namespace fckan::FCKAN_ISA {

// The rows of `table` that a batch takes. Without an `order` they already lie together.
template <class T>
const T* batch_of(const T* table, Index width, const std::int64_t* order, Index first, Index rows,
                  T* memory) {
  if (!table || !order) return table ? table + first * width : nullptr;
  if (width == 1) {
    for (Index r = 0; r < rows; ++r) memory[r] = table[order[first + r]];
  } else if constexpr (std::is_same_v<T, Real>) {
    for (Index r = 0; r < rows; ++r)
      copy({table + order[first + r] * width, 0}, {memory + r * width, 0}, 1, width, Write::assign);
  }
  return memory;
}

inline double train(const Training<Real>& p) {
  const Network<Real>& all = p.network;
  const Index longest = most(p.batch_rows, all.rows - (p.batches - 1) * p.batch_rows);
  const Buffer<Real> x(longest * all.inputs), targets(longest * all.outputs), weights(longest);
  const Buffer<Real> y(longest * all.outputs), grad_y(longest * all.outputs), saved(longest * p.saved_width);
  const Buffer<std::int64_t> labels(longest);
  Index grads_size = 0;
  for (int k = 0; k < p.parameter_count; ++k)
    grads_size += p.parameters[k].uses * padded(p.parameters[k].size);
  const Buffer<Real> grads_memory(grads_size);
  const Buffer<Real*> grads(p.piece_count);
  for (int k = 0; k < p.piece_count; ++k) grads[k] = nullptr;
  Real* next = grads_memory;
  for (int k = 0; k < p.parameter_count; ++k)
    for (int n = 0; n < p.parameters[k].uses; ++n)
      grads[p.parameters[k].pieces[n]] = std::exchange(next, next + padded(p.parameters[k].size));

  Network<Real> pass = all;
  pass.saved = saved, pass.grad_y = grad_y, pass.grad_tensors = grads;
  BiasCorrection correction(1, p.beta1, p.beta2);
  double total = 0;
  const auto take_step = [&](Index step) {
    const Index first = step * p.batch_rows;
    const Index rows = pass.rows = step + 1 < p.batches ? p.batch_rows : all.rows - first;
    pass.x = batch_of<Real>(all.x, all.inputs, p.order, first, rows, x);
    pass.y = all.y ? all.y + first * all.outputs : y;
    assembled_forward(pass);
    const Batch batch = {rows,
                         all.outputs,
                         pass.y,
                         batch_of<Real>(p.targets, all.outputs, p.order, first, rows, targets),
                         batch_of<Real>(p.weights, 1, p.order, first, rows, weights),
                         batch_of<std::int64_t>(p.labels, 1, p.order, first, rows, labels)};
    total += rows * batch.mean_loss(p.loss, Real(p.loss_setting), Real(p.loss_scale), grad_y);
    assembled_backward(pass);
    for (int k = 0; k < p.parameter_count; ++k) {
      const Trained<Real>& each = p.parameters[k];
      Real* const grad = grads[each.pieces[0]];
      for (int n = 1; n < each.uses; ++n)
        copy({grads[each.pieces[n]], 0}, {grad, 0}, 1, each.size, Write::add);
      if ((*each.count += 1) != correction.count) correction = {*each.count, p.beta1, p.beta2};
      update({each.size, all.threads, *each.count, p.rates[step], each.weight_decay, p.beta1, p.beta2,
              p.epsilon, grad, each.weight, each.mean, each.square},
             correction);
    }
  };
  // One task for many steps spares each kernel the setting that flushes denormals to zero. A thread that
  // started inside it would keep that setting for good, so the first step of each batch size stays outside.
  const auto middle = [&](int) {
    for (Index step = 1; step + 1 < p.batches; ++step) take_step(step);
  };
  take_step(0);
  run_tasks(1, 1, task(middle), {});
  if (p.batches > 1) take_step(p.batches - 1);
  return total;
}

}  // namespace fckan::FCKAN_ISA
