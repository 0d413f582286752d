// The Python binding of csrc/. A call with a `grad_y` is a backward pass, and `results` are what the pass
// writes: the output alone, or the gradients in the order of the reference's.
#include "arguments.h"
#include "plan.h"
#include "runtime.h"
#include "watch.h"

using namespace fckan;

namespace {

using Tensor = py::handle;

void require(bool condition, const char* expectation) {
  if (!condition) throw py::value_error(std::string("expected ") + expectation);
}

template <class Problem>
void launch(void (*kernel)(const Problem&), const Problem& problem) {
  if (!problem.rows || !problem.inputs || !problem.outputs) return;
  const py::gil_scoped_release release;
  kernel(problem);
}

template <class T>
void contraction(const Kernels<T>& kernels, Index rows, Index inputs, Index outputs, int threads, int basis,
                 int coefficients, int order, bool uneven, Index grid_columns, int derivative, Tensor x,
                 Tensor factor, Tensor weight, Tensor base_weight, Tensor grid, Tensor bias, Tensor grad_y,
                 const py::list& results) {
  require(Basis(basis) == Basis::base ? weight.is_none() && !base_weight.is_none() : !weight.is_none(),
          "a base weight alone for base, and a weight for any other basis");
  require(grid.is_none() == !grid_columns, "a grid just where the basis has one");
  require(derivative >= 0 &&
              derivative <= (Basis(basis) == Basis::base || Basis(basis) == Basis::bs ? kMaxDerivative : 0),
          "a derivative that the native kernels have");
  Arguments<T> arguments;
  Contraction<T> p = {{rows, inputs, outputs, threads},
                      Basis(basis),
                      coefficients,
                      order,
                      derivative,
                      uneven,
                      arguments.read("the input", x, {rows, inputs}),
                      arguments.read("the factor", factor, {rows, inputs}),
                      arguments.read("the weight", weight, {inputs, coefficients, outputs}),
                      arguments.read("the base weight", base_weight, {inputs, outputs}),
                      arguments.read("the bias", bias, {outputs}),
                      arguments.read("the grid", grid, {inputs, grid_columns}),
                      arguments.read("the output's gradient", grad_y, {rows, outputs})};
  if (grad_y.is_none()) {
    p.y = arguments.write("the output", results[0], {rows, outputs});
    return launch(kernels.contraction_forward, p);
  }
  p.grad_x = arguments.write("a gradient", results[0], {rows, inputs});
  p.grad_weight = arguments.write("a gradient", results[1], {inputs, coefficients, outputs});
  p.grad_base_weight = arguments.write("a gradient", results[2], {inputs, outputs});
  if (p.grad_x || p.grad_weight || p.grad_base_weight) launch(kernels.contraction_backward, p);
}

template <class T>
void edge_sum(const Kernels<T>& kernels, Index rows, Index inputs, Index outputs, int threads, int wavelet,
              T min_scale, Tensor x, Tensor weight, Tensor scale, Tensor translation, Tensor bias,
              Tensor grad_y, const py::list& results) {
  require(!weight.is_none() && !scale.is_none() && !translation.is_none(),
          "a weight, a scale and a translation");
  Arguments<T> arguments;
  EdgeSum<T> p = {{rows, inputs, outputs, threads},
                  Wavelet(wavelet),
                  min_scale,
                  arguments.read("the input", x, {rows, inputs}),
                  arguments.read("the weight", weight, {inputs, outputs}),
                  arguments.read("the scale", scale, {inputs, outputs}),
                  arguments.read("the translation", translation, {inputs, outputs}),
                  arguments.read("the bias", bias, {outputs}),
                  arguments.read("the output's gradient", grad_y, {rows, outputs})};
  if (grad_y.is_none()) {
    p.y = arguments.write("the output", results[0], {rows, outputs});
    return launch(kernels.edge_sum_forward, p);
  }
  p.grad_x = arguments.write("a gradient", results[0], {rows, inputs});
  p.grad_weight = arguments.write("a gradient", results[1], {inputs, outputs});
  p.grad_scale = arguments.write("a gradient", results[2], {inputs, outputs});
  p.grad_translation = arguments.write("a gradient", results[3], {inputs, outputs});
  launch(kernels.edge_sum_backward, p);
}

template <class T>
void combine(const Kernels<T>& kernels, Index rows, Index outputs, int threads, int combiner,
             const py::sequence& branches, Tensor coefficients, Tensor bias, Tensor grad_y,
             const py::list& results) {
  const Index count = branches.size();
  require(count >= 1 && count <= kMaxBranches, "1 to 16 branches");
  Arguments<T> arguments;
  Combine<T> p = {{rows, count, outputs, threads},
                  Combiner(combiner),
                  {},
                  arguments.read("the coefficients", coefficients, {3, outputs}),
                  arguments.read("the bias", bias, {outputs}),
                  arguments.read("the output's gradient", grad_y, {rows, outputs})};
  for (Index k = 0; k < count; ++k)
    p.branches[k] = arguments.read("a branch", py::object(branches[k]), {rows, outputs});
  if (grad_y.is_none()) {
    p.y = arguments.write("the output", results[0], {rows, outputs});
    return launch(kernels.combine_forward, p);
  }
  p.grad_coefficients = arguments.write("a gradient", results[0], {3, outputs});
  for (Index k = 0; k < count; ++k)
    p.grad_branches[k] = arguments.write("a gradient", results[k + 1], {rows, outputs});
  launch(kernels.combine_backward, p);
}

template <class T>
void bind(py::module_& module, const char* name) {
  py::class_<Kernels<T>>(module, name)
      .def("plan", run_plan<T>)
      .def("adamw", adamw<T>)
      .def("contraction", contraction<T>)
      .def("edge_sum", edge_sum<T>)
      .def("combine", combine<T>);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  dlpack::exchange = dlpack::torch_exchange();
  use_threads_of(py::module_::import("torch").attr("_C").attr("__file__").cast<std::string>().c_str());
  bind_plans(module);
  module.def("current_tensors", current_tensors);
  bind<float>(module, "Float32");
  bind<double>(module, "Float64");

  py::dict sets;
  for (const InstructionSet* set = instruction_sets(); set->name; ++set)
    sets[set->name] = py::make_tuple<py::return_value_policy::reference>(set->float32, set->float64);
  module.attr("INSTRUCTION_SETS") = sets;

#define FCKAN_NAMED(type, name) py::arg(#name) = int(type::name)
  module.attr("BASES") =
      py::dict(FCKAN_NAMED(Basis, base), FCKAN_NAMED(Basis, bs), FCKAN_NAMED(Basis, relu),
               FCKAN_NAMED(Basis, rbf), FCKAN_NAMED(Basis, rswaf), FCKAN_NAMED(Basis, chebyshev),
               FCKAN_NAMED(Basis, legendre), FCKAN_NAMED(Basis, fourier));
  module.attr("WAVELETS") =
      py::dict(FCKAN_NAMED(Wavelet, dog), FCKAN_NAMED(Wavelet, mexican_hat), FCKAN_NAMED(Wavelet, morlet),
               FCKAN_NAMED(Wavelet, shannon), FCKAN_NAMED(Wavelet, meyer));
  module.attr("COMBINERS") = py::dict(
      FCKAN_NAMED(Combiner, sum), FCKAN_NAMED(Combiner, mean), FCKAN_NAMED(Combiner, product),
      FCKAN_NAMED(Combiner, sum_product), FCKAN_NAMED(Combiner, quadratic), FCKAN_NAMED(Combiner, cubic),
      FCKAN_NAMED(Combiner, min), FCKAN_NAMED(Combiner, max), FCKAN_NAMED(Combiner, learned));
}
