// The C++ version of `plan.watch.current_tensors`, which defines the behaviour. In Python that check takes
// longer than a small network's kernels.
#pragma once

#include "arguments.h"

inline bool unchanged(PyObject* watched, PyObject* snapshot) {
  if (PyType_Check(snapshot)) return Py_TYPE(watched) == reinterpret_cast<PyTypeObject*>(snapshot);
  if (!PyDict_Check(watched) || !PyTuple_Check(snapshot)) throw py::type_error("expected a dict and a tuple");
  if (PyDict_GET_SIZE(watched) != PyTuple_GET_SIZE(snapshot)) return false;
  PyObject* value;
  for (Py_ssize_t position = 0, k = 0; PyDict_Next(watched, &position, nullptr, &value); ++k) {
    PyObject* const before = PyTuple_GET_ITEM(snapshot, k);
    if (before == Py_Ellipsis ? value == Py_None : value != before) return false;
  }
  return true;
}

inline py::object current_tensors(const py::tuple& watch) {
  if (watch.size() != 6) throw py::type_error("expected the six lists of a Watch");
  const auto field = [&](int k) { return py::handle(PyTuple_GET_ITEM(watch.ptr(), k)); };
  const Items watched(field(0)), snapshots(field(1), watched.size), hooks(field(2)), owners(field(3)),
      names(field(4), owners.size), plain(field(5), 2);
  for (std::size_t k = 0; k < watched.size; ++k)
    if (!unchanged(watched[k].ptr(), snapshots[k].ptr())) return py::none();
  for (std::size_t k = 0; k < hooks.size; ++k)
    if (PyDict_Size(hooks[k].ptr())) return py::list();
  py::list tensors(owners.size);
  for (std::size_t k = 0; k < owners.size; ++k) {
    const py::handle tensor = PyDict_GetItem(owners[k].ptr(), names[k].ptr());
    if (!tensor) return py::none();
    const py::handle type = py::type::handle_of(tensor);
    if (!tensor.is_none() && !type.is(plain[0]) && !type.is(plain[1])) return py::list();
    PyList_SET_ITEM(tensors.ptr(), k, tensor.inc_ref().ptr());
  }
  return tensors;
}
