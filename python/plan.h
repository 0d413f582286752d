// The binding of whole plans and of the optimizer's step.
#pragma once

#include <pybind11/stl.h>

#include <array>
#include <deque>
#include <optional>

#include "results.h"
#include "runtime.h"
#include "steps.h"

// A plan's steps, and the shape of each of its tensors. Python builds it once, and then only runs it.
class NativePlan {
  using Index = fckan::Index;
  using Shapes = std::vector<std::vector<Index>>;

 public:
  // A fixed edge: its function's code, source, target and exponent, the ends of the function's domain, and
  // the function's values past those ends.
  using Edge = std::tuple<int, Index, Index, double, double, double, double, double>;

  NativePlan(Index inputs, Index saved_width, Shapes shapes)
      : inputs_(inputs), saved_width_(saved_width), shapes_(shapes), piece_shapes_(std::move(shapes)) {}

  // Call this before `add_step`. Each tensor's entry says whether it is a stack, and lists its pieces.
  void set_assembly(const std::vector<std::pair<bool, std::vector<int>>>& tensors) {
    if (tensors.size() != shapes_.size()) throw py::value_error("expected an assembly of every tensor");
    piece_shapes_.clear();
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      const auto& [stacks, given] = tensors[k];
      const std::vector<int>& pieces = pieces_.emplace_back(given);
      const std::vector<Index>& shape = shapes_[k];
      if (shape.empty() || (stacks ? shape.size() != 2 || shape[0] != Index(pieces.size())
                                   : pieces.empty() || (pieces.size() > 1 && shape.size() < 2)))
        throw py::value_error("expected pieces that make a tensor of its shape");
      assembly_.push_back({stacks, int(pieces.size()), pieces.data(), shape[0],
                           shape.size() == 3 ? shape[1] : 1, shape.back()});
      for (std::size_t n = 0; n < pieces.size(); ++n) {
        piece_shapes_.resize(std::max<std::size_t>(piece_shapes_.size(), pieces[n] + 1));
        piece_shapes_.at(pieces[n]) = stacks ? std::vector{shape[1]}
                                      : n    ? std::vector{shape[0], shape.back()}
                                             : shape;
      }
    }
  }

  void add_step(int kind, const std::vector<int>& inputs, const std::vector<std::optional<int>>& tensors,
                Index width, Index saved, int function, int coefficients, int order, bool uneven, int base,
                double constant, double momentum, const std::vector<Edge>& edges) {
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
    std::vector<fckan::FixedEdge>& own = edges_.emplace_back();
    for (const auto& [name, source, target, exponent, low, high, below, above] : edges) {
      if (source < 0 || source >= step.input_width || target < 0 || target >= width)
        throw py::value_error("expected a fixed edge between an input and a node of its step");
      own.push_back({fckan::Elementary(name), source, target, exponent, low, high, below, above});
    }
    step.momentum = momentum, step.edges = own.data(), step.edge_count = own.size();
    step.base = fckan::Basis(base);
    if (step.kind == fckan::StepKind::fixed) {  // the kernel finds the edges' ends in `edges`
      unread_.push_back(first_piece(step.tensors[2]));
      step.tensors[2] = -1, step.sizes[2] = 0;
    }
    for (int n = 2; n < 4 && uses_batch(step); ++n) statistics_.push_back(first_piece(step.tensors[n]));
    steps_.push_back(step);
  }

  // The output, and with `save` the saved values if there are any.
  template <class T>
  py::tuple forward(const fckan::Kernels<T>& kernels, int threads, py::handle x, py::handle tensors,
                    bool save) const {
    Call<T> call(*this, threads, x, tensors);
    const Result<T> y(std::array{call.p.rows, call.p.outputs}, false);
    py::object saved = py::none();
    if (save && saved_width_) {
      const Result<T> values(std::array{call.p.rows * saved_width_}, true);
      saved = values.tensor, call.p.saved = values.data;
    }
    call.p.y = y.data;
    if (call.p.rows == 1 && !statistics_.empty())
      throw py::value_error("expected more than one row for a BatchNorm in training mode; call model.eval()");
    call.run(kernels.plan_forward);
    call.write_back();
    return py::make_tuple(y.tensor, saved);
  }

  // The `needed` gradients of `x` and of each tensor, and whether the caller may have to cast them to those
  // tensors' dtypes.
  template <class T>
  py::tuple backward(const fckan::Kernels<T>& kernels, int threads, py::handle grad_y, py::handle x,
                     py::handle saved, py::handle tensors, py::handle needed) const {
    Call<T> call(*this, threads, x, tensors);
    fckan::Network<T>& p = call.p;
    const bool cast = !call.arguments.copies().empty();
    if (saved_width_)
      p.saved =
          const_cast<T*>(call.arguments.read("the saved values", required(saved), {p.rows * saved_width_}));
    p.grad_y = call.arguments.read("the output's gradient", required(grad_y), {p.rows, p.outputs});
    const Items needs(needed, piece_shapes_.size() + 1);
    const fckan::Buffer<T*> grads(needs.size);
    py::list found(needs.size);
    for (std::size_t k = 0; k < needs.size; ++k) {
      grads[k] = nullptr;
      py::object gradient = py::none();
      if (needs[k].ptr() == Py_True) {
        Result<T> result =
            k ? Result<T>(piece_shapes_[k - 1], true) : Result<T>(std::array{p.rows, inputs_}, true);
        grads[k] = result.data, gradient = std::move(result.tensor);
        if (!p.rows) gradient.attr("zero_")();
      }
      PyList_SET_ITEM(found.ptr(), k, gradient.release().ptr());
    }
    p.grad_x = grads[0], p.grad_tensors = grads + 1;
    call.run(kernels.plan_backward);
    return py::make_tuple(found, cast);
  }

 private:
  template <class T>
  friend class PlanDerivative;
  template <class T>
  friend class TrainingCall;

  // The arguments that both passes read.
  template <class T>
  struct Call {
    Arguments<T> arguments;
    fckan::Buffer<const T*> pointers;
    fckan::Network<T> p;
    std::vector<std::pair<py::handle, py::handle>> copied_statistics;

    Call(const NativePlan& plan, int threads, py::handle x, py::handle tensors)
        : pointers(plan.piece_shapes_.size()),
          p{{arguments.rows_of(required(x)), plan.inputs_, plan.width_of(int(plan.steps_.size())), threads},
            plan.steps_.data(),
            int(plan.steps_.size()),
            pointers} {
      const Items given(tensors, plan.piece_shapes_.size());
      for (std::size_t k = 0; k < given.size; ++k) {
        const auto among = [&](const std::vector<int>& pieces) {
          return std::count(pieces.begin(), pieces.end(), int(k));
        };
        const std::size_t copies = arguments.copies().size();
        pointers[k] = among(plan.unread_)
                          ? nullptr
                          : arguments.read("a weight", required(given[k]), plan.piece_shapes_[k]);
        if (arguments.copies().size() > copies && among(plan.statistics_))
          copied_statistics.emplace_back(given[k], arguments.copies().back());
      }
      p.assembly = plan.assembly_.data(), p.assembly_count = int(plan.assembly_.size());
      p.x = arguments.read("the input", x, {p.rows, p.inputs});
    }

    void run(void (*kernel)(const fckan::Network<T>&)) const {
      if (!p.rows) return;
      const py::gil_scoped_release release;
      kernel(p);
    }

    // Running statistics of another type or layout were updated in a copy.
    void write_back() const {
      for (const auto& [tensor, copy] : copied_statistics) tensor.attr("copy_")(copy);
    }
  };

  Index width_of(int value) const { return value ? steps_.at(value - 1).width : inputs_; }

  int first_piece(int tensor) const { return assembly_.empty() ? tensor : assembly_.at(tensor).pieces[0]; }

  static py::handle required(py::handle tensor) {
    if (tensor.is_none()) throw py::value_error("expected a tensor, got None");
    return tensor;
  }

  Index inputs_, saved_width_;
  Shapes shapes_, piece_shapes_;  // without an assembly, the pieces are the tensors
  std::vector<fckan::Step> steps_;
  std::vector<fckan::Assembly> assembly_;
  std::vector<int> unread_;      // the pieces that no kernel reads
  std::vector<int> statistics_;  // the pieces that a forward pass writes
  // The steps and the assembly point into these.
  std::deque<std::vector<fckan::FixedEdge>> edges_;
  std::deque<std::vector<int>> pieces_;
};

// Update each weight whose gradient is not `None`, and add 1 to its entry of `counts`. Returns the indices of
// the weights that were skipped, because their memory is not contiguous or not of type `T`.
template <class T>
std::vector<int> adamw(const fckan::Kernels<T>& kernels, int threads, const py::sequence& weights,
                       py::handle grads, py::handle means, py::handle squares, py::handle counts,
                       double learning_rate, double weight_decay, double beta1, double beta2,
                       double epsilon) {
  const std::size_t size = weights.size();
  const Items lists[] = {{weights, size}, {grads, size}, {means, size}, {squares, size}};
  float* const count = Arguments<float>::write("the counts", counts, {fckan::Index(size)});
  std::vector<int> skipped;
  for (std::size_t k = 0; k < size; ++k) {
    if (lists[1][k].is_none()) continue;
    const std::vector<fckan::Index> shape = Arguments<T>::shape_of(lists[0][k]);
    T* data[4];
    for (int n = 0; n < 4; ++n) data[n] = Arguments<T>::direct("a weight's state", lists[n][k], shape);
    if (std::count(data, data + 4, nullptr)) {
      skipped.push_back(int(k));
      continue;
    }
    fckan::Index elements = 1;
    for (const fckan::Index each : shape) elements *= each;
    kernels.adamw({elements, threads, count[k] += 1, learning_rate, weight_decay, beta1, beta2, epsilon,
                   data[1], data[0], data[2], data[3]});
  }
  return skipped;
}

inline void bind_plans(py::module_& module) {
  module.def("allocate_with", [](py::object floats, py::object doubles) {
    Result<float>::new_empty() = floats.release(), Result<double>::new_empty() = doubles.release();
  });
  py::class_<NativePlan>(module, "Plan")
      .def(py::init<fckan::Index, fckan::Index, std::vector<std::vector<fckan::Index>>>())
      .def("set_assembly", &NativePlan::set_assembly)
      .def("add_step", &NativePlan::add_step);
#define FCKAN_KIND(name) py::arg(#name) = int(fckan::StepKind::name)
  module.attr("STEP_KINDS") = py::dict(
      FCKAN_KIND(norm), FCKAN_KIND(affine), FCKAN_KIND(contraction), FCKAN_KIND(edge_sum), FCKAN_KIND(linear),
      FCKAN_KIND(add), FCKAN_KIND(silu), FCKAN_KIND(products), FCKAN_KIND(combine), FCKAN_KIND(concat),
      FCKAN_KIND(batch_norm), FCKAN_KIND(fixed), FCKAN_KIND(activation));
  py::dict functions;
#define FCKAN_FUNCTION(name) functions[#name] = int(fckan::Elementary::name);
  FCKAN_ELEMENTARY(FCKAN_FUNCTION)
  module.attr("ELEMENTARY") = functions;
}

template <class T>
py::tuple plan_forward(const fckan::Kernels<T>& kernels, const NativePlan& plan, int threads, py::handle x,
                       py::handle tensors, bool save) {
  return plan.forward(kernels, threads, x, tensors, save);
}

template <class T>
py::tuple plan_backward(const fckan::Kernels<T>& kernels, const NativePlan& plan, int threads,
                        py::handle grad_y, py::handle x, py::handle saved, py::handle tensors,
                        py::handle needed) {
  return plan.backward(kernels, threads, grad_y, x, saved, tensors, needed);
}
