// The binding of whole plans and of the optimizer's step.
#pragma once

#include <pybind11/stl.h>

#include <array>
#include <optional>

#include "arguments.h"
#include "steps.h"

// A plan's steps, and the shape of each of its tensors.
class NativePlan {
  using Index = fckan::Index;

 public:
  NativePlan(Index inputs, Index saved_width, std::vector<std::vector<Index>> shapes)
      : inputs_(inputs), saved_width_(saved_width), shapes_(std::move(shapes)) {}

  void add_step(int kind, const std::vector<int>& inputs, const std::vector<std::optional<int>>& tensors,
                Index width, Index saved, int function, int coefficients, int order, bool uneven,
                double constant) {
    if (inputs.empty() || inputs.size() > fckan::kMaxBranches || tensors.size() > fckan::kStepTensors)
      throw py::value_error("expected a step of 1 to 16 inputs and at most 4 tensors");
    fckan::Step step = {fckan::StepKind(kind), int(inputs.size())};
    std::copy(inputs.begin(), inputs.end(), step.inputs);
    step.input_width = width_of(inputs[0]), step.width = width, step.saved = saved, step.function = function;
    step.coefficients = coefficients, step.order = order, step.uneven = uneven, step.constant = constant;
    for (const int input : inputs)
      if (width_of(input) != step.input_width) throw py::value_error("expected a step's inputs of one width");
    for (std::size_t n = 0; n < fckan::kStepTensors; ++n) {
      step.tensors[n] = n < tensors.size() ? tensors[n].value_or(-1) : -1;
      if (step.tensors[n] < 0) continue;
      step.sizes[n] = 1;
      for (const Index size : shapes_.at(step.tensors[n])) step.sizes[n] *= size;
    }
    steps_.push_back(step);
  }

  // With `grad_y` it is a backward pass, and `results` are the gradients of `x` and of each tensor.
  template <class T>
  void run(const fckan::Kernels<T>& kernels, Index rows, int threads, py::handle x, py::handle tensors,
           py::handle saved, py::handle grad_y, py::handle results) const {
    Arguments<T> arguments;
    const Items given(tensors, shapes_.size());
    std::vector<T*> pointers(2 * shapes_.size());
    T** const grads = pointers.data() + shapes_.size();
    for (std::size_t k = 0; k < shapes_.size(); ++k)
      pointers[k] = const_cast<T*>(arguments.read("a weight", required(given[k]), shapes_[k]));
    const Index outputs = width_of(int(steps_.size()));
    fckan::Network<T> p = {
        {rows, inputs_, outputs, threads}, steps_.data(), int(steps_.size()), pointers.data()};
    p.x = arguments.read("the input", required(x), {rows, inputs_});
    if (grad_y.is_none()) {
      p.saved = arguments.write("the saved values", saved, {rows * saved_width_});
      p.y = arguments.write("the output", required(results), {rows, outputs});
    } else {
      if (saved_width_)
        p.saved = const_cast<T*>(arguments.read("the saved values", required(saved), {rows * saved_width_}));
      const Items found(results, shapes_.size() + 1);
      p.grad_y = arguments.read("the output's gradient", grad_y, {rows, outputs});
      p.grad_x = arguments.write("a gradient", found[0], {rows, inputs_});
      for (std::size_t k = 0; k < shapes_.size(); ++k)
        grads[k] = arguments.write("a gradient", found[k + 1], shapes_[k]);
      p.grad_tensors = grads;
    }
    if (!rows) return;
    const py::gil_scoped_release release;
    (p.grad_y ? kernels.plan_backward : kernels.plan_forward)(p);
  }

 private:
  Index width_of(int value) const { return value ? steps_.at(value - 1).width : inputs_; }

  static py::handle required(py::handle tensor) {
    if (tensor.is_none()) throw py::value_error("expected a tensor, got None");
    return tensor;
  }

  Index inputs_, saved_width_;
  std::vector<std::vector<Index>> shapes_;
  std::vector<fckan::Step> steps_;
};

// Update each weight whose gradient is not `None`, and add 1 to its entry of `counts`.
// Returns the indices of those that it left, because their memory is not contiguous or not of type `T`.
template <class T>
std::vector<int> adamw(const fckan::Kernels<T>& kernels, int threads, const py::sequence& weights,
                       py::handle grads, py::handle means, py::handle squares, py::handle counts,
                       double learning_rate, double weight_decay, double beta1, double beta2,
                       double epsilon) {
  const std::size_t size = weights.size();
  const Items lists[] = {{weights, size}, {grads, size}, {means, size}, {squares, size}};
  float* const count = Arguments<float>::write("the counts", counts, {fckan::Index(size)});
  std::vector<int> left;
  for (std::size_t k = 0; k < size; ++k) {
    if (lists[1][k].is_none()) continue;
    const std::vector<fckan::Index> shape = Arguments<T>::shape_of(lists[0][k]);
    T* data[4];
    for (int n = 0; n < 4; ++n) data[n] = Arguments<T>::direct("a weight's state", lists[n][k], shape);
    if (std::count(data, data + 4, nullptr)) {
      left.push_back(int(k));
      continue;
    }
    fckan::Index elements = 1;
    for (const fckan::Index each : shape) elements *= each;
    kernels.adamw({elements, threads, count[k] += 1, learning_rate, weight_decay, beta1, beta2, epsilon,
                   data[1], data[0], data[2], data[3]});
  }
  return left;
}

inline void bind_plans(py::module_& module) {
  py::class_<NativePlan>(module, "Plan")
      .def(py::init<fckan::Index, fckan::Index, std::vector<std::vector<fckan::Index>>>())
      .def("add_step", &NativePlan::add_step);
#define FCKAN_KIND(name) py::arg(#name) = int(fckan::StepKind::name)
  module.attr("STEP_KINDS") = py::dict(
      FCKAN_KIND(norm), FCKAN_KIND(affine), FCKAN_KIND(contraction), FCKAN_KIND(edge_sum), FCKAN_KIND(linear),
      FCKAN_KIND(add), FCKAN_KIND(silu), FCKAN_KIND(products), FCKAN_KIND(combine), FCKAN_KIND(concat));
}

template <class T>
void run_plan(const fckan::Kernels<T>& kernels, const NativePlan& plan, fckan::Index rows, int threads,
              py::handle x, py::handle tensors, py::handle saved, py::handle grad_y, py::handle results) {
  plan.run(kernels, rows, threads, x, tensors, saved, grad_y, results);
}
