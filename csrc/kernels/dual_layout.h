// Which values a call of dual_plan.h needs, and where a thread keeps them.
#pragma once

#include "edge_tables.h"
#include "plan_step.h"

namespace fckan::FCKAN_ISA {

class DualLayout {
 public:
  struct Value {
    bool needed, wanted;  // whether the value is computed, and whether its gradient is
    Index line;           // the index of its first line
    int last;             // the highest order in the table of the step that makes it
    Index bases, edges;   // where its tables start, in vectors, or -1 if they are not kept
    Index joined;         // where its step's joined weights start, if that is a contraction
    Index sums;           // where the gradients of that step's tensors start among a thread's own
  };

  explicit DualLayout(const NetworkDerivative<Real>& p) : p_(p), values_(p.step_count + 1) {
    const int parts_of_number = 1 << p.order;
    bool for_input = p.grad_x;
    for (int n = 0; n < p.order; ++n) for_input |= p.grad_directions[n] != nullptr;
    values_[0] = {true, for_input};
    lines = p.inputs;
    double cycles = 0;
    for (int k = 0; k < p.step_count; ++k) {
      const Step& step = p.steps[k];
      Value& value = values_[k + 1] = {false, false, lines, 0, -1, -1, joined, weights};
      if (step.kind == StepKind::contraction)
        joined += step.input_width * curves_per_input(step) * step.width;
      for (int n = 0; n < step.input_count; ++n) value.wanted |= values_[step.inputs[n]].wanted;
      value.last = step.kind == StepKind::edge_sum ? int(most(1, p.order + (p.grad_y != nullptr)))
                                                   : p.order + value.wanted;
      for (int n = 0; n < kStepTensors; ++n)
        if (step.tensors[n] >= 0 && p.grad_tensors[step.tensors[n]])
          value.wanted = true, weights += p.per_row ? 0 : padded(step.sizes[n]);
      lines += step.width, cycles += cycles_per_row(step);
    }
    values_[p.step_count].needed = p.y;
    for (int k = p.step_count - 1; k >= 0; --k) {
      const Step& step = p.steps[k];
      const bool reads =
          values_[k + 1].needed || (step.kind != StepKind::add && step.kind != StepKind::concat);
      for (int n = 0; n < step.input_count; ++n) values_[step.inputs[n]].needed |= reads;
    }
    cycles *= double(p.rows) * p.repeats * parts_of_number * (p.grad_y ? 2 : 1);
    parts = int(least(useful_threads(p.threads, cycles), ceil_div(p.rows, kLanes)));
    // A line holds about 16 vectors, counting all parts. Half as many is a tenth slower, and twice no faster.
    vectors = least(ceil_div(p.rows, kLanes), most(2, least(8, 16 / parts_of_number)));
    // The extra vector makes the lines fall in different cache sets.
    stride = (vectors * parts_of_number + 1) * kLanes;
    if (p.grad_y || p.repeats > 1) place_tables(p);
  }

  const Value& operator[](int value) const { return values_[value]; }

  // Where the gradient of step `k`'s `tensor` goes: into a thread's own `sums` or, if that is null, the
  // result.
  Real* gradient(Real* sums, int k, int tensor) const {
    const Step& step = p_.steps[k];
    const auto result = [&](int n) {
      return step.tensors[n] < 0 ? nullptr : p_.grad_tensors[step.tensors[n]];
    };
    if (!sums || !result(tensor)) return result(tensor);
    sums += values_[k + 1].sums;
    for (int n = 0; n < tensor; ++n) sums += result(n) ? padded(step.sizes[n]) : 0;
    return sums;
  }

  int parts;
  Index vectors, stride, lines, table_size = 0, joined = 0, weights = 0;

 private:
  // The most vectors of tables that are kept between passes, since a table that has left the cache takes
  // longer to fetch than to compute again. A contraction's edge table is only a short product away from its
  // basis table, so without repeats it is kept only within the smaller kNearVectors.
  static constexpr Index kTableVectors = (1 << 20) / kVectorBytes, kNearVectors = kTableVectors / 3;

  void place_tables(const NetworkDerivative<Real>& p) {
    for (int k = p.step_count - 1; k >= 0; --k) {
      const Step& step = p.steps[k];
      Value& value = values_[k + 1];
      const auto place = [&](Index per_input, Index room) {
        const Index size = step.input_width * per_input * table_stride(value.last, vectors);
        return table_size + size <= room ? std::exchange(table_size, table_size + size) : -1;
      };
      if (!(step.kind == StepKind::contraction || step.kind == StepKind::edge_sum) ||
          (p.repeats == 1 && !value.needed))
        continue;  // the step has no table, or reads it only once
      const bool contracts = step.kind == StepKind::contraction;
      const Index near = p.order ? kNearVectors : 0;
      value.edges = place(step.width, contracts && p.repeats == 1 ? near : kTableVectors);
      if (contracts && (value.edges < 0 || weights))
        value.bases = place(curves_per_input(step), kTableVectors);
    }
  }

  const NetworkDerivative<Real>& p_;
  Buffer<Value> values_;
};

}  // namespace fckan::FCKAN_ISA
