// The one place where tensors become pointers, and so where their shapes, dtypes and strides are checked.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "fckan.h"

namespace py = pybind11;

// Version 1 of DLPack's C interface, as far as it is used here. PyTorch describes a tensor through it in
// one call, where asking for the shape, dtype, device, strides and address takes longer than a small kernel.
namespace dlpack {

constexpr std::int32_t kCpu = 1;
constexpr std::uint8_t kInt = 0, kFloat = 2, kBfloat = 4;

struct Tensor {
  char* data;
  std::int32_t device_type, device_id, dimensions;
  std::uint8_t type_code, bits;
  std::uint16_t lanes;
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct Managed {
  std::uint32_t major, minor;
  void* context;
  void (*release)(Managed* self);
  std::uint64_t flags;
  Tensor tensor;
};

struct Exchange {
  std::uint32_t major, minor;
  const Exchange* older;
  void* unused[2];
  int (*adopt)(Managed* tensor, void** object);
  int (*describe)(void* object, Tensor* out);
};

inline const Exchange* torch_exchange() {
  const py::capsule capsule = py::module_::import("torch").attr("Tensor").attr("__dlpack_c_exchange_api__");
  for (const Exchange* found = capsule; found; found = found->older)
    if (found->major == 1 && found->describe && found->adopt) return found;
  throw py::import_error("this PyTorch does not offer version 1 of DLPack");
}

inline const Exchange* exchange = nullptr;  // set at import

}  // namespace dlpack

// The items of a list or a tuple, which must have `expected` of them if that is given.
class Items {
  const py::object items_;

 public:
  Items(py::handle sequence, std::size_t expected = -1)
      : items_(py::reinterpret_steal<py::object>(PySequence_Fast(sequence.ptr(), "expected a list"))),
        size(items_ ? PySequence_Fast_GET_SIZE(items_.ptr()) : throw py::error_already_set()) {
    if (expected != std::size_t(-1) && size != expected)
      throw py::value_error(py::str("expected a list of {} items, got {}").format(expected, size));
  }

  py::handle operator[](std::size_t k) const { return PySequence_Fast_GET_ITEM(items_.ptr(), k); }

  const std::size_t size;
};

// The tensors of one kernel call in precision `T`. It keeps any converted copies alive. `None` becomes a null
// pointer.
template <class T>
class Arguments {
  using List = std::initializer_list<fckan::Index>;

 public:
  // `tensor` itself if it is contiguous and of type `T`, or else a copy that is.
  template <class Shape = List>
  const T* read(const char* name, py::handle tensor, const Shape& shape) {
    if (tensor.is_none()) return nullptr;
    if (const T* data = direct(name, tensor, shape)) return data;
    return write(
        name, copies_.emplace_back(tensor.attr(sizeof(T) == 4 ? "float" : "double")().attr("contiguous")()),
        shape);
  }

  template <class Shape = List>
  static T* write(const char* name, py::handle tensor, const Shape& shape) {
    if (tensor.is_none()) return nullptr;
    T* data = direct(name, tensor, shape);
    if (!data && !std::count(shape.begin(), shape.end(), 0))
      throw py::value_error(std::string("expected ") + name + " to hold data, but its storage is empty");
    return data;
  }

  const std::vector<py::object>& copies() const { return copies_; }

  static fckan::Index rows_of(py::handle tensor) {
    const dlpack::Tensor found = describe(tensor);
    return found.dimensions ? found.shape[0] : 0;
  }

  static std::vector<fckan::Index> shape_of(py::handle tensor) {
    const dlpack::Tensor found = describe(tensor);
    return {found.shape, found.shape + found.dimensions};
  }

  // The tensor's own memory, or null if a kernel cannot use it as it is.
  template <class Shape>
  static T* direct(const char* name, py::handle tensor, const Shape& shape) {
    const dlpack::Tensor found = describe(tensor);
    if (found.device_type != dlpack::kCpu ||
        !std::equal(shape.begin(), shape.end(), found.shape, found.shape + found.dimensions)) {
      py::list expected;
      for (const fckan::Index size : shape) expected.append(size);
      throw py::value_error(
          py::str("expected {} to have shape {} on the CPU, got {} on {}")
              .format(name, expected, py::list(tensor.attr("shape")), tensor.attr("device")));
    }
    if (!found.data || found.type_code != (sizeof(T) == 2 ? dlpack::kBfloat : dlpack::kFloat) ||
        found.bits != 8 * sizeof(T))
      return nullptr;
    for (std::int64_t axis = found.dimensions - 1, packed = 1; axis >= 0; packed *= found.shape[axis--])
      if (found.shape[axis] != 1 && found.strides[axis] != packed) return nullptr;
    return reinterpret_cast<T*>(found.data + found.byte_offset);
  }

  static dlpack::Tensor describe(py::handle tensor) {
    dlpack::Tensor found;
    if (dlpack::exchange->describe(tensor.ptr(), &found)) throw py::error_already_set();
    return found;
  }

 private:
  std::vector<py::object> copies_;
};

inline void require(bool condition, const char* expectation) {
  if (!condition) throw py::value_error(std::string("expected ") + expectation);
}

inline void require_basis(int basis, int base, fckan::Index grid_columns, py::handle weight,
                          py::handle base_weight, py::handle grid) {
  require(is_base(fckan::Basis(basis)) ? weight.is_none() && !base_weight.is_none() : !weight.is_none(),
          "a base weight alone for base and gelu, and a weight for any other basis");
  require(is_base(fckan::Basis(base)), "base or gelu for the base term");
  require(grid.is_none() == !grid_columns, "a grid just where the basis has one");
}

inline void require_wavelet(py::handle weight, py::handle scale, py::handle translation) {
  require(!weight.is_none() && !scale.is_none() && !translation.is_none(),
          "a weight, a scale and a translation");
}
