// The Python binding of csrc/. A call with a `grad_y` is a backward pass, and `results` are what the pass
// writes: the output alone, or the gradients in the order of the reference's. `groups` is negative if the
// tensors have no group axis.
#include "convolution.h"
#include "expanded.h"
#include "groups.h"
#include "plan_derivative.h"
#include "runtime.h"
#include "train.h"
#include "watch.h"

using namespace fckan;

namespace {

using Tensor = py::handle;

void require_derivative(int order) {
  require(order >= 0 && order <= kMaxDerivative, "a derivative that the native kernels have");
}

template <class T>
void contraction(const Kernels<T>& kernels, Index groups, Index rows, Index inputs, Index outputs,
                 int threads, int basis, int coefficients, int order, bool uneven, int base,
                 Index grid_columns, int derivative, Tensor x, Tensor factor, Tensor weight,
                 Tensor base_weight, Tensor grid, Tensor bias, Tensor grad_y, const py::list& results) {
  require_basis(basis, base, grid_columns, weight, base_weight, grid);
  require_derivative(derivative);
  Groups<T> call(groups);
  const auto xs = call.read("the input", x, rows, inputs);
  const auto factors = call.read("the factor", factor, rows, inputs);
  const auto weights = call.read("the weight", weight, inputs, coefficients, outputs);
  const auto base_weights = call.read("the base weight", base_weight, inputs, outputs);
  const auto biases = call.read("the bias", bias, outputs);
  const auto grids = call.read("the grid", grid, inputs, grid_columns);
  const auto grads = call.read("the output's gradient", grad_y, rows, outputs);
  const bool joined = weights.shared() && base_weights.shared() && biases.shared() && grids.shared() &&
                      xs.packed() && factors.packed() && grads.packed();
  const bool forward = grad_y.is_none();
  Stacked<T> y{}, grad_x{}, grad_weight{}, grad_base_weight{};
  const auto problem = [&](Index g, Shape shape) -> Contraction<T> {
    return {shape,    Basis(basis), coefficients, order,           derivative,          uneven,
            xs[g],    factors[g],   weights[g],   base_weights[g], biases[g],           grids[g],
            grads[g], y[g],         grad_x[g],    grad_weight[g],  grad_base_weight[g], Basis(base)};
  };
  const auto run = [&](Index g, Shape shape) {
    (forward ? kernels.contraction_forward : kernels.contraction_backward)(problem(g, shape));
  };
  const Shape shape = {rows, inputs, outputs, threads};
  if (forward) {
    y = call.write("the output", results[0], rows, outputs);
    return call.launch(shape, joined, run);
  }
  grad_x = call.write("a gradient", results[0], rows, inputs);
  // A few rows fill vectors badly, so what is not a sum over each group's own is done for all at once.
  const bool samples = joined && groups > 1 && rows < 16;
  if (grad_x.data && joined && (samples || (results[1].is_none() && results[2].is_none()))) {
    call.launch(shape, true, run);
    grad_x = {};
  }
  grad_weight = call.write("a gradient", results[1], inputs, coefficients, outputs);
  grad_base_weight = call.write("a gradient", results[2], inputs, outputs);
  if (!grad_x.data && !grad_weight.data && !grad_base_weight.data) return;
  if (!samples) return call.launch(shape, false, run);
  call.launch(shape, true,
              [&](Index, Shape all) { kernels.contraction_per_sample(problem(0, all), groups); });
}

template <class T>
void edge_sum(const Kernels<T>& kernels, Index groups, Index rows, Index inputs, Index outputs, int threads,
              int wavelet, T min_scale, int derivative, int scale_derivative, Tensor x, Tensor factor,
              Tensor weight, Tensor scale, Tensor translation, Tensor bias, Tensor grad_y,
              const py::list& results) {
  require_wavelet(weight, scale, translation);
  for (const int order : {derivative, scale_derivative, derivative + scale_derivative})
    require_derivative(order);
  Groups<T> call(groups);
  const auto xs = call.read("the input", x, rows, inputs);
  const auto factors = call.read("the factor", factor, rows, inputs);
  const auto weights = call.read("the weight", weight, inputs, outputs);
  const auto scales = call.read("the scale", scale, inputs, outputs);
  const auto translations = call.read("the translation", translation, inputs, outputs);
  const auto biases = call.read("the bias", bias, outputs);
  const auto grads = call.read("the output's gradient", grad_y, rows, outputs);
  const bool forward = grad_y.is_none();
  Stacked<T> y{}, grad_x{}, grad_edges[3] = {};
  if (forward) {
    y = call.write("the output", results[0], rows, outputs);
  } else {
    grad_x = call.write("a gradient", results[0], rows, inputs);
    for (int k = 0; k < 3; ++k) grad_edges[k] = call.write("a gradient", results[k + 1], inputs, outputs);
  }
  const bool joined = weights.shared() && scales.shared() && translations.shared() && biases.shared() &&
                      xs.packed() && factors.packed() && grads.packed() && !grad_edges[0].data;
  call.launch({rows, inputs, outputs, threads}, joined, [&](Index g, Shape shape) {
    (forward ? kernels.edge_sum_forward : kernels.edge_sum_backward)(
        {shape, Wavelet(wavelet), min_scale, xs[g], weights[g], scales[g], translations[g], biases[g],
         grads[g], y[g], grad_x[g], grad_edges[0][g], grad_edges[1][g], grad_edges[2][g], factors[g],
         derivative, scale_derivative});
  });
}

// `operands` are the `count` branches, and then as many tensors for each direction.
template <class T>
void combine(const Kernels<T>& kernels, Index groups, Index rows, Index outputs, int threads, int combiner,
             Index count, const py::sequence& operands, Tensor coefficients, Tensor bias, Tensor grad_y,
             const py::list& results) {
  constexpr int kMost = (1 + kMaxDerivative) * kMaxBranches;
  const Index total = operands.size();
  require(count >= 1 && count <= kMaxBranches, "1 to 16 branches");
  require(total % count == 0, "a tensor for each branch in each direction");
  const int derivative = int(total / count) - 1;
  require_derivative(derivative);
  Groups<T> call(groups);
  const auto weights = call.read("the coefficients", coefficients, 3, outputs);
  const auto biases = call.read("the bias", bias, outputs);
  const auto grads = call.read("the output's gradient", grad_y, rows, outputs);
  bool joined = weights.shared() && biases.shared() && grads.packed();
  Stacked<const T> inputs[kMost];
  for (Index k = 0; k < total; ++k) {
    inputs[k] = call.read("a branch", py::object(operands[k]), rows, outputs);
    joined = joined && inputs[k].packed();
  }
  const bool forward = grad_y.is_none();
  Stacked<T> y{}, grad_weights{}, grad_branches[kMaxBranches] = {};
  if (forward) {
    y = call.write("the output", results[0], rows, outputs);
  } else {
    grad_weights = call.write("a gradient", results[0], 3, outputs);
    for (Index k = 0; k < count; ++k)
      grad_branches[k] = call.write("a gradient", results[k + 1], rows, outputs);
  }
  call.launch({rows, count, outputs, threads}, joined && !grad_weights.data, [&](Index g, Shape shape) {
    const T* directions[kMost];
    Combine<T> p = {shape, Combiner(combiner), {}, weights[g], biases[g], grads[g],
                    y[g],  grad_weights[g],    {}, derivative, directions};
    for (Index k = 0; k < count; ++k) p.branches[k] = inputs[k][g], p.grad_branches[k] = grad_branches[k][g];
    for (Index k = count; k < total; ++k) directions[k - count] = inputs[k][g];
    (forward ? kernels.combine_forward : kernels.combine_backward)(p);
  });
}

template <class T>
void activation(const Kernels<T>& kernels, Index rows, Index features, Index curves, int threads,
                int coefficients, int order, Tensor x, Tensor offset, Tensor weight, Tensor grid,
                Tensor grad_y, const py::list& results) {
  require(curves >= 1 && features % curves == 0, "the groups to divide the features");
  require(order >= 1 && order <= kMaxOrder && coefficients > order, "a spline that the native kernels have");
  require(!weight.is_none() && !grid.is_none() && offset.is_none() != grad_y.is_none(),
          "a weight, a grid, and an offset or a gradient");
  Groups<T> call(-1);
  Activation<T> p = {{rows, features, curves, threads},
                     coefficients,
                     order,
                     call.read("the input", x, rows, features).data,
                     call.read("the offset", offset, rows, features).data,
                     call.read("the output's gradient", grad_y, rows, features).data,
                     call.read("the weight", weight, curves, coefficients).data,
                     call.read("the grid", grid, curves, 2).data};
  const bool forward = grad_y.is_none();
  (forward ? p.y : p.grad_x) = call.write("a result", results[0], rows, features).data;
  if (!forward) p.grad_weight = call.write("a gradient", results[1], curves, coefficients).data;
  call.launch(p, true,
              [&](Index, Shape) { (forward ? kernels.activation_forward : kernels.activation_backward)(p); });
}

// The groups share one numerator, and the kernel gives each a copy of its own.
template <class T>
void rational(const Kernels<T>& kernels, Index rows, Index features, Index curves, int threads,
              bool is_signed, Tensor x, Tensor numerator, Tensor denominator, Tensor grad_y,
              const py::list& results) {
  constexpr int kAbove = kNumeratorTerms, kBelow = kDenominatorTerms, kBoth = kAbove + kBelow;
  require(curves >= 1 && features % curves == 0, "the groups to divide the features");
  require(!numerator.is_none() && !denominator.is_none(), "a numerator and a denominator");
  Groups<T> call(-1);
  const T* above = call.read("the numerator", numerator, 1, kAbove).data;
  const T* below = call.read("the denominator", denominator, curves, kBelow).data;
  std::vector<T> weight(curves * kBoth), grad_weight(curves * kBoth);
  for (Index g = 0; g < curves; ++g)
    std::copy_n(below + g * kBelow, kBelow, std::copy_n(above, kAbove, &weight[g * kBoth]));
  Activation<T> p = {{rows, features, curves, threads}, kBoth};
  p.rational = true, p.is_signed = is_signed, p.weight = weight.data();
  p.x = call.read("the input", x, rows, features).data;
  p.grad_y = call.read("the output's gradient", grad_y, rows, features).data;
  const bool forward = grad_y.is_none();
  (forward ? p.y : p.grad_x) = call.write("a result", results[0], rows, features).data;
  T* const grad_above = forward ? nullptr : call.write("a gradient", results[1], 1, kAbove).data;
  T* const grad_below = forward ? nullptr : call.write("a gradient", results[2], curves, kBelow).data;
  require(!grad_above == !grad_below, "the gradients of both weights or of neither");
  p.grad_weight = grad_above ? grad_weight.data() : nullptr;
  call.launch(p, true,
              [&](Index, Shape) { (forward ? kernels.activation_forward : kernels.activation_backward)(p); });
  for (Index g = 0; g < curves && grad_above; ++g) {
    for (int k = 0; k < kAbove; ++k) grad_above[k] = (g ? grad_above[k] : 0) + grad_weight[g * kBoth + k];
    std::copy_n(&grad_weight[g * kBoth + kAbove], kBelow, grad_below + g * kBelow);
  }
}

template <class T>
void bind(py::module_& module, const char* name) {
  py::class_<Kernels<T>>(module, name)
      .def("plan_forward", plan_forward<T>)
      .def("plan_backward", plan_backward<T>)
      .def("plan_derivative", plan_derivative<T>)
      .def("expand", expand<T>)
      .def("adamw", adamw<T>)
      .def("train", TrainingCall<T>::run)
      .def("contraction", contraction<T>)
      .def("edge_sum", edge_sum<T>)
      .def("convolve_basis", convolve_basis<T>)
      .def("convolve_wavelets", convolve_wavelets<T>)
      .def("combine", combine<T>)
      .def("activation", activation<T>)
      .def("rational", rational<T>);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  dlpack::exchange = dlpack::torch_exchange();
  use_threads_of(py::module_::import("torch").attr("_C").attr("__file__").cast<std::string>().c_str());
  bind_plans(module);
  module.attr("HAS_BFLOAT16") = has_bfloat16();
  module.def("current_tensors", current_tensors);
  module.def("copy_of", copy_of);
  bind<float>(module, "Float32");
  bind<double>(module, "Float64");

  py::dict sets;
  for (const InstructionSet* set = instruction_sets(); set->name; ++set)
    sets[set->name] = py::make_tuple<py::return_value_policy::reference>(set->float32, set->float64);
  module.attr("INSTRUCTION_SETS") = sets;

#define FCKAN_NAMED(type, name) py::arg(#name) = int(type::name)
  module.attr("BASES") =
      py::dict(FCKAN_NAMED(Basis, base), FCKAN_NAMED(Basis, gelu), FCKAN_NAMED(Basis, bs),
               FCKAN_NAMED(Basis, relu), FCKAN_NAMED(Basis, rbf), FCKAN_NAMED(Basis, rswaf),
               FCKAN_NAMED(Basis, chebyshev), FCKAN_NAMED(Basis, legendre), FCKAN_NAMED(Basis, fourier));
  module.attr("WAVELETS") =
      py::dict(FCKAN_NAMED(Wavelet, dog), FCKAN_NAMED(Wavelet, mexican_hat), FCKAN_NAMED(Wavelet, morlet),
               FCKAN_NAMED(Wavelet, shannon), FCKAN_NAMED(Wavelet, meyer));
  module.attr("LOSSES") =
      py::dict(FCKAN_NAMED(Loss, squared), FCKAN_NAMED(Loss, absolute), FCKAN_NAMED(Loss, huber),
               FCKAN_NAMED(Loss, binary_cross_entropy), FCKAN_NAMED(Loss, cross_entropy));
  module.attr("COMBINERS") = py::dict(
      FCKAN_NAMED(Combiner, sum), FCKAN_NAMED(Combiner, mean), FCKAN_NAMED(Combiner, product),
      FCKAN_NAMED(Combiner, sum_product), FCKAN_NAMED(Combiner, quadratic), FCKAN_NAMED(Combiner, cubic),
      FCKAN_NAMED(Combiner, min), FCKAN_NAMED(Combiner, max), FCKAN_NAMED(Combiner, learned));
}
