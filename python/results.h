// Making the tensors that a kernel writes.
#pragma once

#include <cstdlib>
#include <functional>
#include <numeric>

#include "arguments.h"

// A new contiguous tensor of type `T`, and its memory.
template <class T>
struct Result {
  py::object tensor;
  T* data;

  // PyTorch's allocator takes longer than a small network's kernels, so a tensor that is `ours` and small
  // comes from `malloc`. Its storage cannot grow, which rules out the outputs that users work on.
  template <class Shape>
  Result(const Shape& shape, bool ours) {
    std::size_t bytes = sizeof(T);
    for (const fckan::Index size : shape) bytes *= size;
    if (!ours || !bytes || bytes > kSmallBytes || shape.size() > kMostAxes) {
      py::tuple sizes(shape.size());
      std::size_t axis = 0;
      for (const fckan::Index size : shape) sizes[axis++] = size;
      tensor = py::reinterpret_steal<py::object>(PyObject_Call(new_empty().ptr(), sizes.ptr(), nullptr));
      if (!tensor) throw py::error_already_set();
      data = Arguments<T>::write("a result", tensor, shape);
      return;
    }
    Owned* const owned = static_cast<Owned*>(std::malloc(sizeof(Owned) + kAlignment + bytes));
    if (!owned) throw std::bad_alloc();
    data = reinterpret_cast<T*>((reinterpret_cast<std::uintptr_t>(owned + 1) + kAlignment) & -kAlignment);
    std::copy(shape.begin(), shape.end(), owned->shape);
    for (std::int64_t axis = shape.size() - 1, stride = 1; axis >= 0; stride *= owned->shape[axis--])
      owned->strides[axis] = stride;
    owned->managed = {1,
                      0,
                      nullptr,
                      [](dlpack::Managed* self) { std::free(self); },
                      0,
                      {reinterpret_cast<char*>(data), dlpack::kCpu, 0, std::int32_t(shape.size()),
                       dlpack::kFloat, 8 * sizeof(T), 1, owned->shape, owned->strides, 0}};
    void* made;
    if (dlpack::exchange->adopt(&owned->managed, &made)) throw py::error_already_set();
    tensor = py::reinterpret_steal<py::object>(static_cast<PyObject*>(made));
  }

  // Makes a CPU tensor of type `T` from its sizes. Python sets it at import.
  static py::handle& new_empty() {
    static py::handle method;
    return method;
  }

 private:
  static constexpr std::size_t kSmallBytes = 1 << 15, kMostAxes = 3, kAlignment = 64;

  struct Owned {
    dlpack::Managed managed;
    std::int64_t shape[kMostAxes], strides[kMostAxes];
  };
};

template <class T>
bool copy_as(py::handle tensor, const std::vector<fckan::Index>& shape, py::object& copy) {
  const T* const from = Arguments<T>::direct("a buffer", tensor, shape);
  if (!from) return false;
  Result<T> result(shape, true);
  std::copy_n(from, std::accumulate(shape.begin(), shape.end(), fckan::Index(1), std::multiplies()),
              result.data);
  copy = std::move(result.tensor);
  return true;
}

// `tensor.clone()` for a CPU tensor that needs no gradient, without PyTorch's slower allocation.
inline py::object copy_of(py::handle tensor) {
  py::object copy;
  const std::vector<fckan::Index> shape = Arguments<float>::shape_of(tensor);
  return copy_as<float>(tensor, shape, copy) || copy_as<double>(tensor, shape, copy) ? copy
                                                                                     : tensor.attr("clone")();
}
