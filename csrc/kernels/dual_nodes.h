// The small steps of a plan on dual numbers. Each function is one step's forward or `Backward` pass.
#pragma once

#include "basis_derivatives.h"
#include "combine.h"
#include "dual_step.h"
#include "narrow.h"

namespace fckan::FCKAN_ISA {

template <bool Backward, int Order>
void dual_affine(const DualStep<Order>& s, Lines<Order> x, Lines<Order> grad_x) {
  if (!Backward)
    return s.each([&](Index k, Index v) { s.y[k][v] = s.weight(0, k) * x[k][v] + s.weight(1, k); });
  s.grads[0].collect(0, s.step.width, [&](Index k, Index v) { return highest(x[k][v], s.grad_y[k][v]); });
  s.bias_gradient(1);
  if (grad_x.data) s.each([&](Index k, Index v) { grad_x[k][v] += s.weight(0, k) * s.grad_y[k][v]; });
}

// The weights are constants, so each part of a number takes the same product.
template <bool Backward, int Order>
void dual_linear(const DualStep<Order>& s) {
  const Index inputs = s.step.input_width, outputs = s.step.width;
  const Lines<Order> x = s.inputs[0], grad_x = s.grad_inputs[0];
  if (!Backward) {
    s.start_from_bias(1);
    return multiply_narrow<Write::add>({s.tensors[0], 1, outputs}, x.columns(), s.y.columns(), outputs,
                                       s.columns(), inputs);
  }
  for (Index input = 0; input < inputs; ++input)
    s.grads[0].collect(input * outputs, outputs,
                       [&](Index k, Index v) FCKAN_LAMBDA { return highest(x[input][v], s.grad_y[k][v]); });
  s.bias_gradient(1);
  if (grad_x.data)
    multiply_narrow<Write::add>({s.tensors[0], outputs, 1}, s.grad_y.columns(), grad_x.columns(), inputs,
                                s.columns(), outputs);
}

template <bool Backward, int Order>
void dual_norm(const DualStep<Order>& s) {
  using Number = Dual<Order>;
  const Index width = s.step.width;
  const Lines<Order> x = s.inputs[0], grad_x = s.grad_inputs[0];
  const Buffer<Real> buffer(width * x.stride);
  const Lines<Order> unit = {buffer, x.stride};
  const auto mean = [&](const auto& term) {
    Number sum = Vec{};
    for (Index k = 0; k < width; ++k) sum += term(k);
    return splat(Real(1) / width) * sum;
  };
  for (Index v = 0; v < s.vectors; ++v) {
    const Number centre = mean([&](Index k) { return x[k][v]; });
    for (Index k = 0; k < width; ++k) unit[k][v] = x[k][v] - centre;
    const Number variance = mean([&](Index k) { return unit[k][v] * unit[k][v]; });
    // The variance is divided by its own value, so that the powers in the root's derivatives stay in range.
    const Vec inverse = 1 / (primal(variance) + Real(s.step.constant));
    Vec of_root[Order + 1] = {sqrt(inverse)};
    for (int n = 0; n < Order; ++n) of_root[n + 1] = of_root[n] * (Real(-0.5) - n);
    const Number rate = Taylor<Order>(inverse * variance).of(of_root);
    for (Index k = 0; k < width; ++k) unit[k][v] = unit[k][v] * rate;
    if (!Backward || !grad_x.data) continue;
    const auto scaled = [&](Index k) { return s.weight(0, k) * s.grad_y[k][v]; };
    const Number offset = mean(scaled), tilt = mean([&](Index k) { return scaled(k) * unit[k][v]; });
    for (Index k = 0; k < width; ++k) grad_x[k][v] += (scaled(k) - offset - unit[k][v] * tilt) * rate;
  }
  dual_affine<Backward>(s, unit, {});
}

template <bool Backward, int Order>
void dual_silu(const DualStep<Order>& s) {
  s.each([&](Index k, Index v) {
    const Dual<Order>& x = s.inputs[0][k][v];
    SiLUDerivatives::at(primal(x), {}, Order + 1, [&](int, const Vec* d) FCKAN_LAMBDA {
      if (!Backward) s.y[k][v] = Taylor<Order>(x).of(d);
      if (Backward) s.grad_inputs[0][k][v] += Taylor<Order>(x).of(d + 1) * s.grad_y[k][v];
    });
  });
}

template <bool Backward, int Order>
void dual_products(const DualStep<Order>& s) {
  const Index plain = 2 * s.step.width - s.step.input_width;
  const Lines<Order> x = s.inputs[0], grad_x = s.grad_inputs[0];
  s.each([&](Index k, Index v) {
    const Index pair = 2 * k - plain;
    if (!Backward) {
      s.y[k][v] = k < plain ? x[k][v] : x[pair][v] * x[pair + 1][v];
    } else if (k < plain) {
      grad_x[k][v] += s.grad_y[k][v];
    } else {
      grad_x[pair][v] += s.grad_y[k][v] * x[pair + 1][v];
      grad_x[pair + 1][v] += s.grad_y[k][v] * x[pair][v];
    }
  });
}

// `add`, whose inputs all go to the same features, and `concat`, whose inputs go side by side.
template <bool Backward, int Order>
void dual_join(const DualStep<Order>& s) {
  Backward ? s.bias_gradient(0) : s.start_from_bias(0);
  const Index width = s.step.input_width, apart = s.step.kind == StepKind::concat ? width : 0;
  for (int n = 0; n < s.step.input_count; ++n) {
    const Lines<Order> from = Backward ? s.grad_y.from(n * apart) : s.inputs[n];
    const Lines<Order> to = Backward ? s.grad_inputs[n] : s.y.from(n * apart);
    if (to.data) copy(from.columns(), to.columns(), width, s.columns(), Write::add);
  }
}

template <bool Backward, int Order>
void dual_combine(const DualStep<Order>& s) {
  const Combiner combiner = Combiner(s.step.function);
  const Index width = s.step.width;
  const bool trains = Backward && s.grads[0].data;
  const Buffer<Vec> shares(trains ? 3 * width * s.vectors + kLanes : 0);
  s.each([&](Index k, Index v) {
    CombinerInputs<Dual<Order>> inputs;
    for (int n = 0; n < s.step.input_count; ++n) inputs.add(s.inputs[n][k][v]);
    inputs.a = s.weight(0, k), inputs.b = s.weight(0, width + k), inputs.c = s.weight(0, 2 * width + k);
    if constexpr (!Backward) {
      s.y[k][v] = inputs.value(combiner) + s.weight(1, k);
    } else {
      const Dual<Order>& grad = s.grad_y[k][v];
      for (int n = 0; n < inputs.count; ++n)
        if (s.grad_inputs[n].data) s.grad_inputs[n][k][v] += grad * inputs.slope(combiner, n);
      const Dual<Order>* terms[] = {&inputs.total, &inputs.product, &inputs.squares};
      for (int n = 0; n < 3 && trains; ++n) shares[(3 * v + n) * width + k] = highest(grad, *terms[n]);
    }
  });
  if (trains) s.grads[0].take(0, 3 * width, shares);
  if (Backward) s.bias_gradient(1);
}

}  // namespace fckan::FCKAN_ISA
