// The binding of a plan's derivatives. Its operands are `x, grad_y, *directions, *tensors`, each with or
// without the group axis, and its results their gradients, which have the axis if there are `groups`.
#pragma once

#include "groups.h"
#include "plan.h"

template <class T>
class PlanDerivative {
  using Index = fckan::Index;

 public:
  py::list found;

  PlanDerivative(const NativePlan& plan, Index groups, Index rows, int order, py::handle operands,
                 py::handle needed)
      : plan_(plan), call_(groups), groups_(groups < 0 ? 1 : groups), rows_(rows), order_(order) {
    if (order < 0 || order > fckan::kMaxDerivative)
      throw py::value_error("expected a derivative that the native kernels have");
    using Kind = fckan::StepKind;
    for (const fckan::Step& step : plan.steps_)
      if (step.kind == Kind::batch_norm || step.kind == Kind::fixed || step.kind == Kind::activation)
        throw py::value_error("expected a plan whose steps all have kernels for their derivatives");
    const Items given(operands, first_tensor() + plan.shapes_.size()), needs(needed, given.size);
    for (std::size_t k = 0; k < given.size; ++k) {
      const bool of_rows = k < first_tensor(), need = needs[k].ptr() == Py_True;
      const std::vector<Index> shape =
          of_rows ? std::vector{rows, width(k)} : plan.shapes_[k - first_tensor()];
      const char* name = k == kX      ? "the input"
                         : k == kGrad ? "the output's gradient"
                         : of_rows    ? "a direction"
                                      : "a weight";
      read_.push_back(call_.read_any(name, k == kGrad ? given[k] : plan.required(given[k]), shape));
      if (need && k != kGrad) plan.required(given[kGrad]);
      written_.push_back(need ? result(shape, !of_rows) : (found.append(py::none()), Stacked<T>{}));
      if (!of_rows) one_model_ = one_model_ && read_[k].shared(), trains_ = trains_ || need;
    }
  }

  void run(const fckan::Kernels<T>& kernels, int threads) {
    // Groups that share their input can run as repeats, which evaluate the curves once. With fewer than
    // kRowsToRepeat rows it is faster to join all the groups' rows, which fills the vectors better.
    const bool repeats = one_model_ && !trains_ && read_[kX].shared() && rows_ >= kRowsToRepeat;
    const bool joined = one_model_ && !repeats && groups_ > 1 && (!trains_ || rows_ == 1);
    for (std::size_t k = 0; joined && k < first_tensor(); ++k) pack(k);
    double edges = 0;
    for (const fckan::Step& step : plan_.steps_) edges += double(step.input_width) * step.width;
    call_.launch({rows_, width(kX), width(kGrad), threads}, joined || repeats, edges * (2 << order_),
                 [&](Index g, fckan::Shape shape) {
                   const std::size_t count = plan_.shapes_.size();
                   const fckan::Buffer<const T*> tensors(count);
                   const fckan::Buffer<T*> grads(count);
                   for (std::size_t k = 0; k < count; ++k)
                     tensors[k] = read_[first_tensor() + k][g], grads[k] = written_[first_tensor() + k][g];
                   if (repeats) shape.rows = rows_;
                   fckan::NetworkDerivative<T> p = {
                       {shape, plan_.steps_.data(), int(plan_.steps_.size()), tensors, read_[kX][g], nullptr,
                        written_[kGrad][g], read_[kGrad][g], written_[kX][g], grads},
                       order_};
                   for (int n = 0; n < order_; ++n) {
                     p.directions[n] = read_[2 + n][g], p.direction_strides[n] = read_[2 + n].stride;
                     p.grad_directions[n] = written_[2 + n][g];
                   }
                   p.repeats = repeats ? groups_ : 1, p.grad_y_stride = read_[kGrad].stride;
                   p.per_row = joined && trains_;
                   kernels.plan_derivative(p);
                 });
  }

  bool copied() const { return call_.copied(); }

 private:
  static constexpr std::size_t kX = 0, kGrad = 1;
  static constexpr Index kRowsToRepeat = 32;

  std::size_t first_tensor() const { return 2 + order_; }
  Index width(std::size_t k) const { return plan_.width_of(k == kGrad ? int(plan_.steps_.size()) : 0); }

  Stacked<T> result(const std::vector<Index>& shape, bool ours) {
    const Result<T> made(call_.with_axis(shape), ours);
    if (!rows_) made.tensor.attr("zero_")();
    found.append(made.tensor);
    return {made.data, std::accumulate(shape.begin(), shape.end(), Index(1), std::multiplies<>())};
  }

  // Give each group its own copy of rows that they share.
  void pack(std::size_t k) {
    if (read_[k].packed()) return;
    const Index size = rows_ * width(k);
    std::vector<T>& copy = copies_.emplace_back(groups_ * size);
    for (Index g = 0; g < groups_; ++g) std::copy_n(read_[k].data, size, copy.begin() + g * size);
    read_[k] = {copy.data(), size};
  }

  const NativePlan& plan_;
  Groups<T> call_;
  const Index groups_, rows_;
  const int order_;
  bool one_model_ = true, trains_ = false;
  std::vector<Stacked<const T>> read_;
  std::vector<Stacked<T>> written_;
  std::vector<std::vector<T>> copies_;
};

// The `needed` gradients, and whether the caller may have to cast them to their operands' dtypes.
template <class T>
py::tuple plan_derivative(const fckan::Kernels<T>& kernels, const NativePlan& plan, int threads,
                          fckan::Index groups, fckan::Index rows, int order, py::handle operands,
                          py::handle needed) {
  PlanDerivative<T> call(plan, groups, rows, order, operands, needed);
  call.run(kernels, threads);
  return py::make_tuple(call.found, call.copied());
}
