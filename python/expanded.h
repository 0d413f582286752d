// The binding of `expand_to_memory`.
#pragma once

#include "arguments.h"
#include "steps.h"

// `terms` are the basis, the base term, or both.
template <class T>
void expand(const fckan::Kernels<T>& kernels, fckan::Index rows, fckan::Index inputs, int threads, int basis,
            int coefficients, int order, bool uneven, int base, fckan::Index grid_columns, py::handle x,
            py::handle grid, py::handle terms, py::handle grad_x) {
  const Items given(terms);
  const bool lone_base = is_base(fckan::Basis(basis));
  if (!rows || !given.size || given.size > 2u - lone_base || grid.is_none() != !grid_columns)
    throw py::value_error("expected some rows, one or two terms, and a grid just where the basis has one");
  Arguments<T> arguments;
  fckan::Contraction<T> p = {{rows, inputs, 1, threads}};
  p.basis = fckan::Basis(basis), p.coefficients = coefficients, p.order = order, p.uneven = uneven;
  p.base = fckan::Basis(base);
  p.x = arguments.read("the input", x, {rows, inputs});
  p.grid = arguments.read("the grid", grid, {inputs, grid_columns});
  p.grad_x = arguments.write("a gradient", grad_x, {rows, inputs});
  // The weights are not read; they only say which terms there are.
  p.weight = lone_base ? nullptr : p.x, p.base_weight = lone_base || given.size == 2 ? p.x : nullptr;
  fckan::Expanded expanded = {};
  for (std::size_t t = 0; t < given.size; ++t)
    expanded.terms[t] =
        Arguments<std::uint16_t>::write("a term", given[t], {inputs * (t ? 1 : coefficients), rows});
  const py::gil_scoped_release release;
  kernels.expand_to_memory(p, expanded);
}
