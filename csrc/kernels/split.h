// How a layer's work is shared among threads: a grid of parts over rows and inputs. Each part writes
// memory of its own and partial sums are added in a fixed order, so results repeat at a given thread count.
#pragma once

#include "../runtime.h"
#include "matrix.h"

namespace fckan::FCKAN_ISA {

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// Number `part` of `parts` nearly equal shares of `[0, size)`, cut at multiples of `unit`.
inline Range share(Index size, int part, int parts, Index unit = 1) {
  const Index units = ceil_div(size, unit);
  return {least(size, units * part / parts * unit), least(size, units * (part + 1) / parts * unit)};
}

// Call `body(begin, size)` on nearly equal pieces of `range`: multiples of `unit`, at most `limit` long.
template <class Body>
FCKAN_INLINE void for_pieces(Range range, Index limit, Index unit, const Body& body) {
  if (range.size() <= 0) return;
  const Index even = ceil_div(range.size(), ceil_div(range.size(), limit));
  const Index step = least(limit, ceil_div(even, unit) * unit);
  for (Index begin = range.begin; begin < range.end; begin += step)
    body(begin, least(step, range.end - begin));
}

// The least work, about 8 µs, that is worth waking a thread for.
constexpr double kCyclesPerThread = 30e3;

inline int useful_threads(int threads, double cycles) {
  return int(most(1, cycles < threads * kCyclesPerThread ? Index(cycles / kCyclesPerThread) : threads));
}

struct Split {
  int row_parts = 1, input_parts = 1;

  // If the rows are split, each thread reads all the weights. If the inputs are, each writes all the outputs.
  // Choose the split whose slowest part ends first, counting that memory traffic.
  Split(const Shape& shape, double cycles, Index weights_per_edge) {
    const int threads = useful_threads(shape.threads, cycles);
    double best = 0;
    for (int by_rows = 1; by_rows <= least(threads, ceil_div(shape.rows, kLanes)); ++by_rows) {
      const int by_inputs = int(least(threads / by_rows, shape.inputs));
      const double rows = least(shape.rows, padded(ceil_div(shape.rows, by_rows)));
      const double inputs = ceil_div(shape.inputs, by_inputs);
      const double traffic =
          (inputs * weights_per_edge + rows) * shape.outputs + rows * padded(Index(inputs));
      const double time = cycles * rows / shape.rows * inputs / shape.inputs + traffic * sizeof(Real) / 8;
      if (by_rows == 1 || time < best) best = time, row_parts = by_rows, input_parts = by_inputs;
    }
  }

  int parts() const { return row_parts * input_parts; }
  int row_part(int part) const { return part / input_parts; }
  int input_part(int part) const { return part % input_parts; }
  Range rows(const Shape& shape, int part) const {
    return share(shape.rows, row_part(part), row_parts, kLanes);
  }
  Range inputs(const Shape& shape, int part) const {
    return share(shape.inputs, input_part(part), input_parts);
  }
};

// A result to which several parts contribute. The first writes it in place, and the others write copies.
class PartialSums {
 public:
  PartialSums(Real* result, Index size, int copies)
      : result_(result), size_(result ? size : 0), copies_(copies), others_((copies - 1) * padded(size_)) {}

  Real* operator[](int copy) const {
    return copy && result_ ? others_ + (copy - 1) * padded(size_) : result_;
  }

  void add_up(int part, int parts) const {
    const Range range = share(size_, part, parts, kLanes);
    for (int other = 1; other < copies_ && range.size(); ++other)
      copy({(*this)[other] + range.begin, 0}, {result_ + range.begin, 0}, 1, range.size(), Write::add);
  }

 private:
  Real* result_;
  Index size_;
  int copies_;
  Buffer<Real> others_;
};

// Run `body(rows, inputs, y, bias)`, which sets those rows of `y` to `bias`, if any, plus those inputs' sum.
template <class Problem, class Body>
void split_forward(const Problem& problem, const Split& split, const Body& body) {
  const PartialSums y(problem.y, problem.rows * problem.outputs, split.input_parts);
  const auto work = [&](int part) {
    const int copy = split.input_part(part);
    body(split.rows(problem, part), split.inputs(problem, part), Target{y[copy], problem.outputs},
         copy ? nullptr : problem.bias);
  };
  parallel(split.parts(), problem.threads, work, split.input_parts > 1,
           [&](int part) { y.add_up(part, split.parts()); });
}

// Run `body(rows, inputs, gradients)`, which sets those inputs' share of each gradient to those rows' sum.
template <int Count, class Body>
void split_backward(const Shape& shape, const Split& split, const PartialSums (&sums)[Count],
                    const Body& body) {
  const auto work = [&](int part) {
    Real* gradients[Count];
    for (int k = 0; k < Count; ++k) gradients[k] = sums[k][split.row_part(part)];
    body(split.rows(shape, part), split.inputs(shape, part), gradients);
  };
  parallel(split.parts(), shape.threads, work, split.row_parts > 1, [&](int part) {
    for (const PartialSums& sum : sums) sum.add_up(part, split.parts());
  });
}

}  // namespace fckan::FCKAN_ISA
