// A whole plan in one call. A narrow network takes a block of rows through all its steps while they are in
// the cache, in one parallel region. A wide one runs a step at a time, each on all the threads.
#pragma once

#include "plan_step.h"

namespace fckan::FCKAN_ISA {

inline Index value_width(const Network<Real>& p, int value) {
  return value ? p.steps[value - 1].width : p.inputs;
}

// How the rows are shared among threads and cut into blocks, for the steps in `range`.
struct RowSplit {
  Range steps;
  int parts;
  Index block_rows, weights = 0;

  RowSplit(const Network<Real>& p, Range range, int passes) : steps(range) {
    double cycles = 0;
    Index widths = 0;
    for (Index k = steps.begin; k < steps.end; ++k) {
      cycles += cycles_per_row(p.steps[k]), widths += p.steps[k].width;
      for (const Index size : p.steps[k].sizes) weights += padded(size);
    }
    threads_ = useful_threads(p.threads, passes * cycles * p.rows);
    parts = int(least(threads_, ceil_div(p.rows, kLanes)));
    // Long blocks make fewer passes over the weights, and short ones keep the values in the cache.
    const Index cached = weights > kFewWeights ? kLongBlock : padded(kLongBlock * 32 / widths);
    block_rows = least(p.rows, least(kLongBlock, most(kLongBlock / 4, cached)));
  }

  // Whether running blocks of rows through all the steps beats running one step at a time. In the latter,
  // threads can also divide the inputs, so that each reads only a part of the weights.
  bool suits(const Network<Real>& p, bool backward) const {
    if (p.step_count == 1) return false;
    for (int k = 0; k < p.step_count; ++k)
      if (uses_batch(p.steps[k]) && (parts > 1 || block_rows < p.rows)) return false;
    if (weights <= kFewWeights) return parts == threads_;
    return !backward && p.rows >= kLongBlock * threads_;
  }

  template <class Body>
  void for_blocks(const Network<Real>& p, int part, const Body& body) const {
    const Range rows = share(p.rows, part, parts, kLanes);
    for_pieces(rows, block_rows, kLanes,
               [&](Index row, Index count) { body(row, count, row == rows.begin); });
  }

 private:
  static constexpr Index kFewWeights = 131072 / sizeof(Real), kLongBlock = 1024;
  int threads_;
};

// The memory of each of a plan's values, or of each value's gradient. `given(value)` is the caller's memory
// for all its rows. If that is null, and the value is `needed`, it gets scratch memory for a block of `rows`.
class Values {
 public:
  template <class Given, class Needed>
  Values(const Network<Real>& p, Index rows, const Given& given, const Needed& needed)
      : places_(p.step_count + 1), scratch_(scratch_size(p, rows, given, needed)) {
    Real* next = scratch_;
    for (int value = 0; value <= p.step_count; ++value) {
      const Index width = value_width(p, value);
      places_[value] = {const_cast<Real*>(given(value)), width};
      if (places_[value].data || !needed(value)) continue;
      places_[value] = {next, rows == p.rows ? width : 0};
      next += padded(rows * width);
    }
  }

  // The block that starts at `row`.
  Real* at(int value, Index row) const { return places_[value].at(row, 0).data; }

 private:
  template <class Given, class Needed>
  static Index scratch_size(const Network<Real>& p, Index rows, const Given& given, const Needed& needed) {
    Index size = 0;
    for (int value = 0; value <= p.step_count; ++value)
      if (!given(value) && needed(value)) size += padded(rows * value_width(p, value));
    return size;
  }

  Buffer<Target> places_;
  Buffer<Real> scratch_;
};

inline const Real* stored_value(const Network<Real>& p, int value) {
  if (value == 0) return p.x;
  if (value == p.step_count) return p.y;
  const Index saved = p.steps[value - 1].saved;
  return p.saved && saved >= 0 ? p.saved + saved * p.rows : nullptr;
}

inline const Real* tensor_of(const Network<Real>& p, const Step& step, int n) {
  return step.tensors[n] < 0 ? nullptr : p.tensors[step.tensors[n]];
}

inline StepCall step_call(const Network<Real>& p, Index k, const Values& values, Index row, Index rows,
                          int threads) {
  StepCall call = {p.steps[k], rows, threads};
  for (int n = 0; n < call.step.input_count; ++n) call.inputs[n] = values.at(call.step.inputs[n], row);
  for (int n = 0; n < kStepTensors; ++n) call.tensors[n] = tensor_of(p, call.step, n);
  return call;
}

inline void plan_forward(const Network<Real>& p) {
  const auto stored = [&](int value) { return stored_value(p, value); };
  const auto all = [](int) { return true; };
  const auto run_part = [&](const RowSplit& split, const Values& values, int part) {
    split.for_blocks(p, part, [&](Index row, Index rows, bool) {
      for (Index k = split.steps.begin; k < split.steps.end; ++k)
        step_call(p, k, values, row, rows, 1).forward(values.at(k + 1, row));
    });
  };
  if (const RowSplit split(p, {0, p.step_count}, 1); split.suits(p, false)) {
    const auto work = [&](int part) { run_part(split, Values(p, split.block_rows, stored, all), part); };
    return run_tasks(split.parts, p.threads, task(work), {});
  }
  const Values values(p, p.rows, stored, all);
  for (int k = 0; k < p.step_count; ++k) {
    if (takes_all_rows(p.steps[k])) {
      step_call(p, k, values, 0, p.rows, p.threads).forward(values.at(k + 1, 0));
      continue;
    }
    const RowSplit split(p, {k, k + 1}, 1);
    const auto work = [&](int part) { run_part(split, values, part); };
    run_tasks(split.parts, p.threads, task(work), {});
  }
}

class PlanBackward {
 public:
  explicit PlanBackward(const Network<Real>& problem)
      : p_(problem),
        wanted_(problem.step_count + 1),
        last_reader_(problem.step_count + 1),
        values_(
            problem, 0, [&](int value) { return stored_value(problem, value); }, [](int) { return false; }) {
    wanted_[0] = p_.grad_x;
    for (int k = 0; k < p_.step_count; ++k) {
      const Step& step = p_.steps[k];
      wanted_[k + 1] = trains(step) || passes_on(step);
      for (int n = 0; n < step.input_count; ++n) last_reader_[step.inputs[n]] = k;
    }
  }

  void run() const {
    if (const RowSplit split(p_, {0, p_.step_count}, 2); split.suits(p_, true))
      return by_rows(split, nullptr);
    const Values grads = gradients(p_.rows);
    for (int k = p_.step_count - 1; k >= 0; --k) {
      if (!takes_all_rows(p_.steps[k])) {
        by_rows(RowSplit(p_, {k, k + 1}, 2), &grads);
        continue;
      }
      Real* targets[kStepTensors];
      for (int n = 0; n < kStepTensors; ++n) targets[n] = result(p_.steps[k], n);
      run_step(k, grads, 0, p_.rows, p_.threads, targets, Write::assign);
    }
  }

 private:
  Real* result(const Step& step, int n) const {
    return step.tensors[n] < 0 ? nullptr : p_.grad_tensors[step.tensors[n]];
  }

  bool trains(const Step& step) const {
    bool any = false;
    for (int n = 0; n < kStepTensors; ++n) any |= result(step, n) != nullptr;
    return any;
  }

  bool passes_on(const Step& step) const {
    bool any = false;
    for (int n = 0; n < step.input_count; ++n) any |= wanted_[step.inputs[n]];
    return any;
  }

  Values gradients(Index rows) const {
    const auto given = [&](int value) {
      return value == p_.step_count ? p_.grad_y : value ? nullptr : p_.grad_x;
    };
    return Values(p_, rows, given, [&](int value) { return wanted_[value]; });
  }

  // A kernel overwrites its gradients, and computes those of all inputs, or of all tensors, together. So a
  // gradient that is to be added to its target, or that is not wanted, goes to scratch memory first.
  void run_step(Index k, const Values& grads, Index row, Index rows, int threads, Real* const* targets,
                Write how) const {
    const Step& step = p_.steps[k];
    if (!wanted_[k + 1]) return;
    struct Gradient {
      Real* target;
      Index size;
      bool direct;
    } gradients[kMaxBranches + kStepTensors];
    const int inputs = step.input_count, count = inputs + kStepTensors;
    const Index input_size = passes_on(step) ? rows * step.input_width : 0;
    for (int n = 0; n < inputs; ++n)
      gradients[n] = {grads.at(step.inputs[n], row), input_size, last_reader_[step.inputs[n]] == k};
    const bool trained = trains(step);
    for (int n = 0; n < kStepTensors; ++n)
      gradients[inputs + n] = {targets[n], trained ? step.sizes[n] : 0, how == Write::assign};
    Index spare_size = 0;
    for (int n = 0; n < count; ++n)
      if (!(gradients[n].direct &= gradients[n].target != nullptr)) spare_size += padded(gradients[n].size);
    const Buffer<Real> spare(spare_size);
    Real *written[kMaxBranches + kStepTensors], *next = spare;
    for (int n = 0; n < count; ++n) {
      const auto& [target, size, direct] = gradients[n];
      written[n] = !size ? nullptr : direct ? target : std::exchange(next, next + padded(size));
    }
    step_call(p_, k, values_, row, rows, threads).backward(grads.at(k + 1, row), written, written + inputs);
    for (int n = 0; n < count; ++n)
      if (const auto& [target, size, direct] = gradients[n]; target && !direct)
        copy({written[n], 0}, {target, 0}, 1, size, Write::add);
  }

  // Call `body(step, targets)` from the last step to the first, with the gradients that `part` sums into.
  // The first part's are the results, and the others' lie in `copies`.
  template <class Body>
  void with_targets(const RowSplit& split, Real* copies, int part, const Body& body) const {
    Real* next = part ? copies + (part - 1) * split.weights : nullptr;
    for (Index k = split.steps.end - 1; k >= split.steps.begin; --k) {
      Real* targets[kStepTensors];
      for (int n = 0; n < kStepTensors; ++n) {
        targets[n] = result(p_.steps[k], n);
        if (part && targets[n]) targets[n] = std::exchange(next, next + padded(p_.steps[k].sizes[n]));
      }
      body(k, targets);
    }
  }

  // `shared` holds the gradients of all rows. Without it each thread has its own, for a block.
  void by_rows(const RowSplit& split, const Values* shared) const {
    const Buffer<Real> copies((split.parts - 1) * split.weights);
    const auto work = [&](int part) {
      const Values own = gradients(shared ? 0 : split.block_rows);
      split.for_blocks(p_, part, [&](Index row, Index rows, bool first) {
        with_targets(split, copies, part, [&](Index k, Real* const* targets) {
          run_step(k, shared ? *shared : own, row, rows, 1, targets, assign_if(first));
        });
      });
    };
    run_tasks(split.parts, p_.threads, task(work), {});
    // There are so few weights that one thread adds up the copies in less time than a barrier would take.
    for (int part = 1; part < split.parts; ++part)
      with_targets(split, copies, part, [&](Index k, Real* const* sums) {
        for (int n = 0; n < kStepTensors; ++n)
          if (sums[n]) copy({sums[n], 0}, {result(p_.steps[k], n), 0}, 1, p_.steps[k].sizes[n], Write::add);
      });
  }

  const Network<Real>& p_;
  Buffer<bool> wanted_;      // for each value, whether any result needs its gradient
  Buffer<int> last_reader_;  // for each value, its last reader, which is the first to write its gradient
  Values values_;
};

inline void plan_backward(const Network<Real>& p) { PlanBackward(p).run(); }

}  // namespace fckan::FCKAN_ISA
