// One step of a plan on some rows: which kernel it calls, and with what.
#pragma once

#include "../steps.h"
#include "activation.h"
#include "batch_norm.h"
#include "combine.h"
#include "contraction.h"
#include "edge_sum.h"
#include "fixed.h"
#include "rowwise.h"

namespace fckan::FCKAN_ISA {

// Whether a step that runs on its own is given all the rows and all the threads, and divides the work itself.
constexpr bool takes_all_rows(const Step& step) {
  return step.kind == StepKind::contraction || step.kind == StepKind::edge_sum ||
         step.kind == StepKind::activation || uses_batch(step);
}

// A rough cost of one row's forward pass, which decides how many threads are worth waking.
inline double cycles_per_row(const Step& step) {
  const double edges = double(step.input_width) * step.width;
  switch (step.kind) {
    case StepKind::contraction: {
      const double lines = least(step.coefficients, step.order ? 9 : step.coefficients) + 1;
      return lines * (0.5 * edges + 6 * step.input_width) / kLanes;
    }
    case StepKind::edge_sum: return 8 * edges / kLanes;
    case StepKind::linear: return edges / kLanes;
    case StepKind::norm: return 40 + 4.0 * step.width / kLanes;
    case StepKind::fixed: return 20.0 * step.edge_count;
    default: return 4.0 * step.input_count * step.input_width / kLanes;
  }
}

struct StepCall {
  const Step& step;
  Index rows;
  int threads;
  const Real* inputs[kMaxBranches];
  const Real* tensors[kStepTensors];

  Contraction<Real> contraction() const {
    Contraction<Real> p = {{rows, step.input_width, step.width, threads}};
    p.basis = Basis(step.function), p.coefficients = step.coefficients, p.order = step.order;
    p.uneven = step.uneven, p.base = step.base, p.x = inputs[0];
    p.weight = tensors[0], p.base_weight = tensors[1], p.bias = tensors[2], p.grid = tensors[3];
    return p;
  }

  EdgeSum<Real> edge_sum() const {
    EdgeSum<Real> p = {{rows, step.input_width, step.width, threads}};
    p.wavelet = Wavelet(step.function), p.min_scale = Real(step.constant), p.x = inputs[0];
    p.weight = tensors[0], p.scale = tensors[1], p.translation = tensors[2], p.bias = tensors[3];
    return p;
  }

  Combine<Real> combine() const {
    Combine<Real> p = {{rows, step.input_count, step.width, threads}};
    p.combiner = Combiner(step.function), p.coefficients = tensors[0], p.bias = tensors[1];
    for (int k = 0; k < step.input_count; ++k) p.branches[k] = inputs[k];
    return p;
  }

  Activation<Real> curves() const {
    Activation<Real> p = {
        {rows, step.width, step.width, threads}, step.coefficients, step.order, inputs[0], inputs[1]};
    p.weight = tensors[0], p.grid = tensors[1];
    return p;
  }

  FixedEdges fixed_edges() const { return {step, inputs[0], tensors[0], tensors[1], rows}; }

  void forward(Real* y) const {
    const Real* x = inputs[0];
    const Index in = step.input_width, out = step.width;
    const auto run = [&](auto problem, auto kernel) { problem.y = y, kernel(problem); };
    switch (step.kind) {
      case StepKind::contraction: return run(contraction(), contraction_forward);
      case StepKind::edge_sum: return run(edge_sum(), edge_sum_forward);
      case StepKind::combine: return run(combine(), combine_forward);
      case StepKind::activation: return run(curves(), activation<false>);
      case StepKind::fixed: return fixed_edges().forward(y);
      case StepKind::batch_norm: return BatchNorm(step, x, tensors, rows).forward(y);
      case StepKind::norm: return norm_forward(x, tensors[0], tensors[1], Real(step.constant), y, rows, out);
      case StepKind::affine: return affine_forward(x, tensors[0], tensors[1], y, rows, out);
      case StepKind::linear: return linear_forward(x, tensors[0], tensors[1], y, rows, in, out);
      case StepKind::add: return add_forward(inputs, step.input_count, tensors[0], y, rows, out);
      case StepKind::silu: return silu(nullptr, x, y, rows * out);
      case StepKind::products: return products_forward(x, y, rows, in, out);
      case StepKind::concat:
        for (int k = 0; k < step.input_count; ++k)
          copy({inputs[k], in}, {y + k * in, out}, rows, in, Write::assign);
    }
  }

  // Sets the gradients that are not null. The inputs' gradients are either all null or all given. So are the
  // tensors' gradients, apart from those of constants such as a grid.
  void backward(const Real* grad_y, Real* const* grad_inputs, Real* const* grads) const {
    const Real* x = inputs[0];
    Real* grad_x = grad_inputs[0];
    const Index in = step.input_width, out = step.width;
    const auto for_bias = [&](int k) { column_sums(grad_y, grads[k], rows, out); };
    switch (step.kind) {
      case StepKind::contraction: {
        Contraction<Real> p = contraction();
        p.grad_y = grad_y, p.grad_x = grad_x, p.grad_weight = grads[0], p.grad_base_weight = grads[1];
        return contraction_backward(p), for_bias(2);
      }
      case StepKind::edge_sum: {
        EdgeSum<Real> p = edge_sum();
        p.grad_y = grad_y, p.grad_x = grad_x;
        p.grad_weight = grads[0], p.grad_scale = grads[1], p.grad_translation = grads[2];
        return edge_sum_backward(p), for_bias(3);
      }
      case StepKind::combine: {
        Combine<Real> p = combine();
        const Buffer<Real> unwanted(grad_x ? 0 : rows * out);
        p.grad_y = grad_y, p.grad_coefficients = grads[0];
        for (int k = 0; k < step.input_count; ++k) p.grad_branches[k] = grad_x ? grad_inputs[k] : unwanted;
        return combine_backward(p), for_bias(1);
      }
      case StepKind::activation: {
        Activation<Real> p = curves();
        p.grad_y = grad_y, p.grad_x = grad_x, p.grad_weight = grads[0];
        if (grad_x) copy({grad_y, 0}, {grad_inputs[1], 0}, 1, rows * out, Write::assign);
        return activation<true>(p);
      }
      case StepKind::fixed: return fixed_edges().backward(grad_y, grad_x, grads[0]);
      case StepKind::batch_norm:
        return BatchNorm(step, x, tensors, rows).backward(grad_y, grad_x, grads[0], grads[1]);
      case StepKind::norm:
        return norm_backward(grad_y, x, tensors[0], Real(step.constant), grad_x, grads[0], rows, out),
               for_bias(1);
      case StepKind::affine:
        return affine_backward(grad_y, x, tensors[0], grad_x, grads[0], rows, out), for_bias(1);
      case StepKind::linear:
        return linear_backward(grad_y, x, tensors[0], grad_x, grads[0], rows, in, out), for_bias(1);
      case StepKind::silu: return silu(grad_y, x, grad_x, rows * out);
      case StepKind::products: return products_backward(grad_y, x, grad_x, rows, in, out);
      case StepKind::add:
        for (int k = 0; k < step.input_count && grad_x; ++k)
          copy({grad_y, 0}, {grad_inputs[k], 0}, 1, rows * out, Write::assign);
        return for_bias(0);
      case StepKind::concat:
        for (int k = 0; k < step.input_count; ++k)
          copy({grad_y + k * in, out}, {grad_inputs[k], in}, rows, in, Write::assign);
    }
  }
};

}  // namespace fckan::FCKAN_ISA
