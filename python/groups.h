// The group axis: one call that is many problems of the same shape.
#pragma once

#include <functional>
#include <numeric>

#include "arguments.h"
#include "runtime.h"

// One array for each group. With a stride of 0, all groups share the same array.
template <class T>
struct Stacked {
  T* data;
  fckan::Index stride;

  T* operator[](fckan::Index group) const { return data + group * stride; }
  bool shared() const { return !stride; }
  bool packed() const { return stride || !data; }
};

// The tensors of a call, each with a leading axis of `groups`, or with none if that is negative.
template <class T>
class Groups {
  using Index = fckan::Index;

 public:
  explicit Groups(Index groups) : has_axis_(groups >= 0), count_(has_axis_ ? groups : 1) {}

  template <class... Sizes>
  Stacked<const T> read(const char* name, py::handle tensor, Sizes... sizes) {
    if (!has_axis_ || tensor.is_none()) return {arguments_.read(name, tensor, {sizes...}), 0};
    if (is_expanded(tensor)) return {arguments_.read(name, tensor.attr("select")(0, 0), {sizes...}), 0};
    return {arguments_.read(name, tensor, {count_, sizes...}), (Index(1) * ... * sizes)};
  }

  // `read` for a tensor that may lack the axis, and is then shared.
  Stacked<const T> read_any(const char* name, py::handle tensor, std::vector<Index> shape) {
    if (tensor.is_none()) return {};
    if (!has_axis_ || Arguments<T>::describe(tensor).dimensions == std::int32_t(shape.size()))
      return {arguments_.read(name, tensor, shape), 0};
    if (is_expanded(tensor)) return {arguments_.read(name, tensor.attr("select")(0, 0), shape), 0};
    const Index size = std::accumulate(shape.begin(), shape.end(), Index(1), std::multiplies<>());
    return {arguments_.read(name, tensor, with_axis(std::move(shape))), size};
  }

  std::vector<Index> with_axis(std::vector<Index> shape) const {
    if (has_axis_) shape.insert(shape.begin(), count_);
    return shape;
  }

  bool copied() const { return !arguments_.copies().empty(); }

  template <class... Sizes>
  Stacked<T> write(const char* name, py::handle tensor, Sizes... sizes) {
    if (!has_axis_ || tensor.is_none()) return {arguments_.write(name, tensor, {sizes...}), 0};
    return {arguments_.write(name, tensor, {count_, sizes...}), (Index(1) * ... * sizes)};
  }

  // Call `run(group, shape)` for each group, without the GIL. Groups that are `joined` differ only in their
  // rows, which follow one another, and so make a single problem.
  template <class Run>
  void launch(fckan::Shape shape, bool joined, const Run& run) const {
    launch(shape, joined, double(shape.inputs) * std::max<Index>(shape.outputs, 4), run);
  }

  // A row is taken to cost one cycle for each of its `edges`. A thread is worth waking for 30,000 cycles.
  template <class Run>
  void launch(fckan::Shape shape, bool joined, double edges, const Run& run) const {
    if (!count_ || !shape.rows || !shape.inputs || !shape.outputs) return;
    const py::gil_scoped_release release;
    if (joined) shape.rows *= count_;
    if (joined || count_ == 1) return run(0, shape);
    const double each = 1000 + shape.rows * edges;
    const int threads = shape.threads;
    if (count_ < 4 * threads && count_ % threads && each > 1e5 * threads) {
      for (Index group = 0; group < count_; ++group) run(group, shape);  // too few to share out evenly
      return;
    }
    const int parts = int(std::clamp<double>(each * count_ / 30e3, 1, std::min<Index>(threads, count_)));
    shape.threads = 1;
    const auto work = [&](int part) {
      for (Index group = count_ * part / parts; group < count_ * (part + 1) / parts; ++group)
        run(group, shape);
    };
    fckan::run_tasks(parts, threads, fckan::task(work), {});
  }

 private:
  bool is_expanded(py::handle tensor) const {
    const dlpack::Tensor found = Arguments<T>::describe(tensor);
    return count_ > 1 && found.dimensions && found.shape[0] == count_ && !found.strides[0];
  }

  Arguments<T> arguments_;
  bool has_axis_;
  Index count_;
};
