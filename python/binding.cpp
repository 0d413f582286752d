// The Python binding of csrc/. It trusts its addresses and sizes: backends/native/launch.py checks them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <string>
#include <vector>

#include "fckan.h"

namespace py = pybind11;
using namespace fckan;

namespace {

struct Address {
  std::uintptr_t value;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

using Pointer = std::uintptr_t;

// Each call is a backward pass if it has a `grad_y`.
template <class T>
void bind(py::module_& module, const char* name) {
  const py::call_guard<py::gil_scoped_release> release_gil;
  py::class_<Kernels<T>>(module, name)
      .def(
          "contraction",
          [](const Kernels<T>& kernels, Index rows, Index inputs, Index outputs, int threads, int basis,
             int coefficients, int order, bool uneven, int derivative, Pointer x, Pointer factor,
             Pointer weight, Pointer base_weight, Pointer grid, Pointer bias, Pointer y, Pointer grad_y,
             Pointer grad_x, Pointer grad_weight, Pointer grad_base_weight) {
            if (!rows || !inputs || !outputs) return;
            (grad_y ? kernels.contraction_backward
                    : kernels.contraction_forward)({{rows, inputs, outputs, threads},
                                                    Basis(basis),
                                                    coefficients,
                                                    order,
                                                    derivative,
                                                    uneven,
                                                    Address{x},
                                                    Address{factor},
                                                    Address{weight},
                                                    Address{base_weight},
                                                    Address{bias},
                                                    Address{grid},
                                                    Address{grad_y},
                                                    Address{y},
                                                    Address{grad_x},
                                                    Address{grad_weight},
                                                    Address{grad_base_weight}});
          },
          release_gil)
      .def(
          "edge_sum",
          [](const Kernels<T>& kernels, Index rows, Index inputs, Index outputs, int threads, int wavelet,
             T min_scale, Pointer x, Pointer weight, Pointer scale, Pointer translation, Pointer bias,
             Pointer y, Pointer grad_y, Pointer grad_x, Pointer grad_weight, Pointer grad_scale,
             Pointer grad_translation) {
            if (!rows || !inputs || !outputs) return;
            (grad_y ? kernels.edge_sum_backward : kernels.edge_sum_forward)({{rows, inputs, outputs, threads},
                                                                             Wavelet(wavelet),
                                                                             min_scale,
                                                                             Address{x},
                                                                             Address{weight},
                                                                             Address{scale},
                                                                             Address{translation},
                                                                             Address{bias},
                                                                             Address{grad_y},
                                                                             Address{y},
                                                                             Address{grad_x},
                                                                             Address{grad_weight},
                                                                             Address{grad_scale},
                                                                             Address{grad_translation}});
          },
          release_gil)
      .def(
          "combine",
          [](const Kernels<T>& kernels, Index rows, Index outputs, int threads, int combiner,
             const std::vector<Pointer>& branches, Pointer coefficients, Pointer bias, Pointer y,
             Pointer grad_y, Pointer grad_coefficients, const std::vector<Pointer>& grad_branches) {
            if (!rows || !outputs) return;
            if (branches.empty() || branches.size() > kMaxBranches ||
                (grad_y && grad_branches.size() != branches.size()))
              throw py::value_error("expected 1 to " + std::to_string(kMaxBranches) + " branches, got " +
                                    std::to_string(branches.size()));
            Combine<T> problem = {{rows, Index(branches.size()), outputs, threads},
                                  Combiner(combiner),
                                  {},
                                  Address{coefficients},
                                  Address{bias},
                                  Address{grad_y},
                                  Address{y},
                                  Address{grad_coefficients},
                                  {}};
            for (std::size_t k = 0; k < branches.size(); ++k) {
              problem.branches[k] = Address{branches[k]};
              if (grad_y) problem.grad_branches[k] = Address{grad_branches[k]};
            }
            (grad_y ? kernels.combine_backward : kernels.combine_forward)(problem);
          },
          release_gil);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  bind<float>(module, "Float32");
  bind<double>(module, "Float64");

  py::dict sets;
  for (const InstructionSet* set = instruction_sets(); set->name; ++set)
    sets[set->name] = py::make_tuple<py::return_value_policy::reference>(set->float32, set->float64);
  module.attr("INSTRUCTION_SETS") = sets;
  module.attr("MAX_DERIVATIVE") = kMaxDerivative;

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
