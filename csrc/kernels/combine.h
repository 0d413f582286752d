// The element-wise combiners.
#pragma once

#include "split.h"

namespace fckan::FCKAN_ISA {

// The branches at one vector of elements.
struct CombinerInputs {
  Vec branches[kMaxBranches], total{}, product = splat(1), squares{};
  Vec a, b, c;  // of `learned`
  int count;

  FCKAN_INLINE Vec extreme(Combiner combiner) const {
    Vec best = branches[0];
    for (int k = 1; k < count; ++k) {
      const Vec next = branches[k];
      best = best != best ? best : combiner == Combiner::min ? at_most(next, best) : at_least(next, best);
    }
    return best;
  }

  FCKAN_INLINE Vec value(Combiner combiner) const {
    switch (combiner) {
      case Combiner::sum: return total;
      case Combiner::mean: return total / Real(count);
      case Combiner::product: return product;
      case Combiner::sum_product: return total + product;
      case Combiner::quadratic: return total + product + squares;
      case Combiner::cubic: return (total + product + squares) * total;
      case Combiner::learned: return a * total + b * product + c * squares;
      case Combiner::min:
      case Combiner::max: return extreme(combiner);
    }
    __builtin_unreachable();
  }

  FCKAN_INLINE Vec slope(Combiner combiner, int branch) const {
    const Vec own = branches[branch];
    Vec others = splat(1);
    for (int k = 0; k < count; ++k)
      if (k != branch) others *= branches[k];
    switch (combiner) {
      case Combiner::sum: return splat(1);
      case Combiner::mean: return splat(Real(1) / count);
      case Combiner::product: return others;
      case Combiner::sum_product: return 1 + others;
      case Combiner::quadratic: return 1 + others + 2 * own;
      case Combiner::cubic: return (1 + others + 2 * own) * total + (total + product + squares);
      case Combiner::learned: return a + b * others + 2 * c * own;
      case Combiner::min:
      case Combiner::max: {
        const Vec best = extreme(combiner);
        Vec ties{};
        for (int k = 0; k < count; ++k) ties += branches[k] == best ? splat(1) : Vec{};
        return (own == best ? splat(1) : Vec{}) / ties;
      }
    }
    __builtin_unreachable();
  }
};

// Narrow rows are joined into lines that fill whole vectors, with the coefficients repeated to match.
class CombineLines {
 public:
  explicit CombineLines(const Combine<Real>& problem)
      : repeats(problem.outputs < 8 * kLanes && problem.outputs % kLanes ? least(problem.rows, kLanes) : 1),
        length(repeats * problem.outputs),
        lines(ceil_div(problem.rows, repeats)),
        parts(int(least(
            lines, useful_threads(problem.threads, 0.25 * problem.rows * problem.outputs * problem.inputs)))),
        p_(problem),
        buffer_(4 * padded(length)),
        constants_{buffer_, padded(length)} {
    fill(constants_, nullptr, 4, padded(length));
    for (int k = 0; k < 3 && p_.coefficients; ++k)
      fill({constants_[k], p_.outputs}, p_.coefficients + k * p_.outputs, repeats, p_.outputs);
    if (p_.bias) fill({constants_[3], p_.outputs}, p_.bias, repeats, p_.outputs);
  }

  // Call `body(inputs, element, column, count)` for each vector of these lines.
  template <class Body>
  FCKAN_INLINE void walk(Range range, const Body& body) const {
    for (Index line = range.begin; line < range.end; ++line) {
      const Index size = least(length, p_.rows * p_.outputs - line * length);
      for (Index column = 0; column < size; column += kLanes) {
        CombinerInputs inputs;
        inputs.count = int(p_.inputs);
        for (int k = 0; k < inputs.count; ++k) {
          const Vec branch = inputs.branches[k] =
              load(p_.branches[k] + line * length + column, size - column);
          inputs.total += branch, inputs.product *= branch, inputs.squares += branch * branch;
        }
        inputs.a = constant(0, column), inputs.b = constant(1, column), inputs.c = constant(2, column);
        body(inputs, line * length + column, column, size - column);
      }
    }
  }

  FCKAN_INLINE Vec constant(int which, Index column) const { return load(constants_[which] + column); }

  const Index repeats, length, lines;
  const int parts;

 private:
  const Combine<Real>& p_;
  Buffer<Real> buffer_;
  Target constants_;  // a, b, c and the bias
};

inline void combine_forward(const Combine<Real>& p) {
  const CombineLines lines(p);
  const auto work = [&](int part) {
    lines.walk(share(lines.lines, part, lines.parts),
               [&](const CombinerInputs& inputs, Index element, Index column, Index count) FCKAN_LAMBDA {
                 store(p.y + element, inputs.value(p.combiner) + lines.constant(3, column), count);
               });
  };
  run_tasks(lines.parts, p.threads, task(work), {});
}

inline void combine_backward(const Combine<Real>& p) {
  const CombineLines lines(p);
  const PartialSums result(p.grad_coefficients, 3 * p.outputs, lines.parts);
  const auto work = [&](int part) {
    const Buffer<Real> buffer(3 * padded(lines.length));
    const Target sums = {buffer, padded(lines.length)};
    if (p.grad_coefficients) fill({result[part], 0}, nullptr, 1, 3 * p.outputs);
    // Sums in two levels lose less to rounding over a long batch.
    for_pieces(share(lines.lines, part, lines.parts), 256, 1, [&](Index first, Index count) {
      fill(sums, nullptr, 3, sums.stride);
      lines.walk({first, first + count},
                 [&](const CombinerInputs& inputs, Index element, Index column, Index size) FCKAN_LAMBDA {
                   const Vec grad = load(p.grad_y + element, size);
                   for (int k = 0; k < inputs.count; ++k)
                     store(p.grad_branches[k] + element, grad * inputs.slope(p.combiner, k), size);
                   if (!p.grad_coefficients) return;
                   const Vec terms[] = {inputs.total, inputs.product, inputs.squares};
                   for (int k = 0; k < 3; ++k)
                     store(sums[k] + column, load(sums[k] + column) + grad * terms[k]);
                 });
      for (int k = 0; k < 3 && p.grad_coefficients; ++k)
        copy({sums[k], p.outputs}, {result[part] + k * p.outputs, 0}, lines.repeats, p.outputs, Write::add);
    });
  };
  parallel(lines.parts, p.threads, work, p.grad_coefficients,
           [&](int part) { result.add_up(part, lines.parts); });
}

}  // namespace fckan::FCKAN_ISA
