// A plan's derivatives in one call: both passes on dual numbers, for a block of rows at a time.
//
// The input's parts are its value and the directions, so the output's highest part is `Dⁿy[directions]`. The
// backward pass is the usual one on the same numbers. The highest part of each gradient is then the gradient
// of `grad_y · Dⁿy[directions]`. A direction's gradient is the part of the input's gradient that has all the
// other directions.
#pragma once

#include "dual_edges.h"
#include "dual_layout.h"
#include "dual_nodes.h"
#include "plan.h"

namespace fckan::FCKAN_ISA {

template <bool Backward, int Order>
void run_dual_step(const DualStep<Order>& s) {
  const auto run = [](auto&& edges) { Backward ? edges.backward() : edges.forward(); };
  switch (s.step.kind) {
    case StepKind::contraction: return run(DualEdges<BasisEdges, Order>(s, 2));
    case StepKind::edge_sum: return run(DualEdges<WaveletEdges, Order>(s, 3));
    case StepKind::linear: return dual_linear<Backward>(s);
    case StepKind::norm: return dual_norm<Backward>(s);
    case StepKind::affine: return dual_affine<Backward>(s, s.inputs[0], s.grad_inputs[0]);
    case StepKind::silu: return dual_silu<Backward>(s);
    case StepKind::products: return dual_products<Backward>(s);
    case StepKind::combine: return dual_combine<Backward>(s);
    case StepKind::add:
    case StepKind::concat: return dual_join<Backward>(s);
    case StepKind::batch_norm:
    case StepKind::fixed:
    case StepKind::activation: return;  // the binding refuses a plan that has these
  }
}

// One thread's walk over its rows.
template <int Order>
class DualWalk {
  static constexpr int kHighest = Dual<Order>::kParts - 1;

 public:
  // This thread adds the tensors' gradients into `sums` or, if that is null, straight into the results.
  DualWalk(const NetworkDerivative<Real>& problem, const DualLayout& layout, const Real* joined, Real* sums)
      : p_(problem),
        layout_(layout),
        joined_(joined),
        sums_(sums),
        values_(layout.lines * layout.stride),
        grads_(problem.grad_y ? layout.lines * layout.stride : 0),
        tables_(layout.table_size),
        tabulated_(problem.step_count) {}

  void run(Range all_rows) {
    for (int k = 0; k < p_.step_count && !p_.per_row; ++k)
      for (int n = 0; n < kStepTensors; ++n)
        if (Real* sum = layout_.gradient(sums_, k, n)) fill({sum, 0}, nullptr, 1, p_.steps[k].sizes[n]);
    bool directions_vary = false;  // between the repeats
    for (int n = 0; n < Order; ++n) directions_vary |= p_.direction_strides[n] != 0;
    for (row_ = all_rows.begin; row_ < all_rows.end; row_ += rows_) {
      rows_ = least(layout_.vectors * kLanes, all_rows.end - row_);
      std::memset(tabulated_, 0, p_.step_count);
      for (Index repeat = 0; repeat < p_.repeats; ++repeat) {
        if (repeat == 0 || directions_vary) forward(repeat);
        write_part(lines(values_, p_.step_count), kHighest, p_.y, repeat, p_.outputs);
        if (p_.grad_y) backward(repeat);
      }
    }
  }

 private:
  Lines<Order> lines(Real* all, int value) const {
    return {all + layout_[value].line * layout_.stride, layout_.stride};
  }

  void forward(Index repeat) {
    const Lines<Order> x = lines(values_, 0);
    if (repeat == 0) read_input(x);
    for (int n = 0; n < Order; ++n)
      read_part(p_.directions[n] + repeat * p_.direction_strides[n], p_.inputs, x, 1 << n);
    for (int k = 0; k < p_.step_count; ++k)
      if (layout_[k + 1].needed) run_dual_step<false>(step(k));
  }

  void backward(Index repeat) {
    const Lines<Order> grad_x = lines(grads_, 0);
    fill(grad_x.columns(), nullptr, layout_.lines, grad_x.stride);
    read_part(p_.grad_y + repeat * p_.grad_y_stride, p_.outputs, lines(grads_, p_.step_count), 0);
    for (int k = p_.step_count - 1; k >= 0; --k) {
      if (!layout_[k + 1].wanted) continue;
      DualStep<Order> s = step(k);
      s.grad_y = lines(grads_, k + 1);
      for (int n = 0; n < s.step.input_count; ++n)
        if (layout_[s.step.inputs[n]].wanted) s.grad_inputs[n] = lines(grads_, s.step.inputs[n]);
      for (int n = 0; n < kStepTensors; ++n) {
        const Index stride = p_.per_row ? s.step.sizes[n] : 0;
        s.grads[n] = {Target{layout_.gradient(sums_, k, n), stride}.at(row_, 0).data, stride, rows_};
      }
      run_dual_step<true>(s);
    }
    write_part(grad_x, kHighest, p_.grad_x, repeat, p_.inputs);
    for (int n = 0; n < Order; ++n)
      write_part(grad_x, kHighest ^ (1 << n), p_.grad_directions[n], repeat, p_.inputs);
  }

  DualStep<Order> step(int k) {
    DualStep<Order> s = {{p_.steps[k], ceil_div(rows_, kLanes)}};
    for (int n = 0; n < s.step.input_count; ++n) s.inputs[n] = lines(values_, s.step.inputs[n]);
    for (int n = 0; n < kStepTensors; ++n) s.tensors[n] = tensor_of(p_, s.step, n);
    s.y = lines(values_, k + 1);
    const DualLayout::Value& value = layout_[k + 1];
    s.points = {s.inputs[0][0]->parts, layout_.stride / kLanes}, s.parts = kHighest + 1, s.last = value.last;
    s.joined = joined_ + value.joined, s.ready = std::exchange(tabulated_[k], true);
    s.bases = value.bases < 0 ? nullptr : tables_ + value.bases;
    s.edges = value.edges < 0 ? nullptr : tables_ + value.edges;
    return s;
  }

  // The lanes past the last row have a gradient of 0, so they add nothing to a sum as long as their values
  // are finite. They are filled with a real row, because zeros may lie far from the data and overflow.
  void read_input(Lines<Order> x) const {
    if (Order > 1) fill(x.columns(), nullptr, p_.inputs, x.stride);
    read_part(p_.x, p_.inputs, x, 0);
    for (Index k = 0; rows_ % kLanes && k < p_.inputs; ++k) {
      Real* const points = part_of(x, rows_ / kLanes * kLanes, 0)[k];
      for (Index lane = rows_ % kLanes; lane < kLanes; ++lane) points[lane] = points[0];
    }
  }

  void read_part(const Real* from, Index width, Lines<Order> to, int part) const {
    for (Index row = 0; row < rows_; row += kLanes)
      transpose<true>(Source{from, width}.at(row_ + row, 0), part_of(to, row, part),
                      least(kLanes, rows_ - row), width);
  }

  void write_part(Lines<Order> from, int part, Real* to, Index repeat, Index width) const {
    for (Index row = 0; to && row < rows_; row += kLanes)
      transpose<false>(part_of(from, row, part), Target{to, width}.at(repeat * p_.rows + row_ + row, 0),
                       width, least(kLanes, rows_ - row));
  }

  static Target part_of(Lines<Order> lines, Index row, int part) {
    return lines.columns().at(0, (row << Order) + part * kLanes);
  }

  const NetworkDerivative<Real>& p_;
  const DualLayout& layout_;
  const Real* const joined_;
  Real* const sums_;
  const Buffer<Real> values_, grads_;
  const Buffer<Vec> tables_;
  const Buffer<bool> tabulated_;  // for each step, whether its tables hold this block
  Index row_ = 0, rows_ = 0;      // the current block
};

// Without directions, repeats or per-row gradients, the ordinary passes are faster than dual numbers.
inline void plain_passes(Network<Real> p) {
  if (!p.grad_y) return plan_forward(p);
  Index saved_width = 0;
  for (int k = 0; k < p.step_count; ++k)
    if (p.steps[k].saved >= 0) saved_width += p.steps[k].width;
  const Buffer<Real> saved(p.rows * saved_width), unwanted(p.y ? 0 : p.rows * p.outputs);
  p.saved = saved, p.y = p.y ? p.y : unwanted;
  plan_forward(p), plan_backward(p);
}

inline void plan_derivative(const NetworkDerivative<Real>& p) {
  if (!p.order && p.repeats == 1 && !p.per_row) return plain_passes(p);
  const DualLayout layout(p);
  const Buffer<Real> joined(layout.joined), copies((layout.parts - 1) * layout.weights);
  for (int k = 0; k < p.step_count; ++k)
    if (const Step& step = p.steps[k]; step.kind == StepKind::contraction)
      BasisEdges::join_weights(step, tensor_of(p, step, 0), tensor_of(p, step, 1),
                               joined + layout[k + 1].joined);
  const auto sums = [&](int part) {
    return part && layout.weights ? copies + (part - 1) * layout.weights : nullptr;
  };
  const auto work = [&](int part) {
    with_constant<kMaxDerivative + 1>(p.order + 1, [&](auto count) {
      DualWalk<count - 1>(p, layout, joined, sums(part)).run(share(p.rows, part, layout.parts, kLanes));
    });
  };
  run_tasks(layout.parts, p.threads, task(work), {});
  for (int part = 1; part < layout.parts && layout.weights; ++part)
    for (int k = 0; k < p.step_count; ++k)
      for (int n = 0; n < kStepTensors; ++n)
        if (Real* result = layout.gradient(nullptr, k, n))
          copy({layout.gradient(sums(part), k, n), 0}, {result, 0}, 1, p.steps[k].sizes[n], Write::add);
}

}  // namespace fckan::FCKAN_ISA
