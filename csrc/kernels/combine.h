// The element-wise combiners.
#pragma once

#include "dual.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

// The branches at one vector of elements. On dual numbers the same formulas give directional derivatives.
template <class Number>
struct CombinerInputs {
  Number branches[kMaxBranches], total = Vec{}, product = splat(1), squares = Vec{};
  Vec a, b, c;  // the coefficients of `learned`
  int count = 0;

  FCKAN_INLINE void add(const Number& branch) {
    branches[count++] = branch;
    total += branch, product = product * branch, squares += branch * branch;
  }

  FCKAN_INLINE Vec extreme(Combiner combiner) const {
    Vec best = primal(branches[0]);
    for (int k = 1; k < count; ++k) {
      const Vec next = primal(branches[k]);
      best = best != best ? best : combiner == Combiner::min ? at_most(next, best) : at_least(next, best);
    }
    return best;
  }

  // Ties share the gradient equally.
  FCKAN_INLINE Vec selected(Combiner combiner, int branch) const {
    const Vec best = extreme(combiner);
    Vec ties{};
    for (int k = 0; k < count; ++k) ties += primal(branches[k]) == best ? splat(1) : Vec{};
    return (primal(branches[branch]) == best ? splat(1) : Vec{}) / ties;
  }

  FCKAN_INLINE Number value(Combiner combiner) const {
    switch (combiner) {
      case Combiner::sum: return total;
      case Combiner::mean: return splat(Real(1) / count) * total;
      case Combiner::product: return product;
      case Combiner::sum_product: return total + product;
      case Combiner::quadratic: return total + product + squares;
      case Combiner::cubic: return (total + product + squares) * total;
      case Combiner::learned: return a * total + b * product + c * squares;
      case Combiner::min:
      case Combiner::max:
        if constexpr (std::is_same_v<Number, Vec>) {
          return extreme(combiner);
        } else {
          Number sum = Vec{};
          for (int k = 0; k < count; ++k) sum += selected(combiner, k) * branches[k];
          sum.parts[0] = extreme(combiner);  // the sum above is NaN if another branch is infinite
          return sum;
        }
    }
    __builtin_unreachable();
  }

  FCKAN_INLINE Number slope(Combiner combiner, int branch) const {
    const Number &own = branches[branch], one = splat(1);
    Number others = one;
    for (int k = 0; k < count; ++k)
      if (k != branch) others = others * branches[k];
    switch (combiner) {
      case Combiner::sum: return one;
      case Combiner::mean: return splat(Real(1) / count);
      case Combiner::product: return others;
      case Combiner::sum_product: return one + others;
      case Combiner::quadratic: return one + others + splat(2) * own;
      case Combiner::cubic: return (one + others + splat(2) * own) * total + (total + product + squares);
      case Combiner::learned: return a * one + b * others + (2 * c) * own;
      case Combiner::min:
      case Combiner::max: return selected(combiner, branch);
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
  template <class Number, class Body>
  FCKAN_INLINE void walk(Range range, const Body& body) const {
    for (Index line = range.begin; line < range.end; ++line) {
      const Index size = least(length, p_.rows * p_.outputs - line * length);
      for (Index column = 0; column < size; column += kLanes) {
        CombinerInputs<Number> inputs;
        for (int k = 0; k < p_.inputs; ++k) {
          const Index element = line * length + column;
          Number branch = load(p_.branches[k] + element, size - column);
          if constexpr (!std::is_same_v<Number, Vec>)
            for (int n = 0; n < p_.derivative; ++n)
              branch.parts[1 << n] = load(p_.directions[n * p_.inputs + k] + element, size - column);
          inputs.add(branch);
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

template <class Number>
void combine_values(const Combine<Real>& p) {
  const CombineLines lines(p);
  const auto work = [&](int part) {
    lines.walk<Number>(
        share(lines.lines, part, lines.parts),
        [&](const CombinerInputs<Number>& inputs, Index element, Index column, Index count) FCKAN_LAMBDA {
          store(p.y + element, highest(inputs.value(p.combiner)) + lines.constant(3, column), count);
        });
  };
  run_tasks(lines.parts, p.threads, task(work), {});
}

template <class Number>
void combine_gradients(const Combine<Real>& p) {
  const CombineLines lines(p);
  const PartialSums result(p.grad_coefficients, 3 * p.outputs, lines.parts);
  const auto work = [&](int part) {
    const Buffer<Real> buffer(3 * padded(lines.length));
    const Target sums = {buffer, padded(lines.length)};
    if (p.grad_coefficients) fill({result[part], 0}, nullptr, 1, 3 * p.outputs);
    // Summing each block first, and then the blocks, reduces rounding error over a long batch.
    for_pieces(share(lines.lines, part, lines.parts), 256, 1, [&](Index first, Index count) {
      fill(sums, nullptr, 3, sums.stride);
      lines.walk<Number>({first, first + count}, [&](const CombinerInputs<Number>& inputs, Index element,
                                                     Index column, Index size) FCKAN_LAMBDA {
        const Vec grad = load(p.grad_y + element, size);
        for (int k = 0; k < inputs.count; ++k)
          store(p.grad_branches[k] + element, grad * highest(inputs.slope(p.combiner, k)), size);
        if (!p.grad_coefficients) return;
        const Vec terms[] = {highest(inputs.total), highest(inputs.product), highest(inputs.squares)};
        for (int k = 0; k < 3; ++k) store(sums[k] + column, load(sums[k] + column) + grad * terms[k]);
      });
      for (int k = 0; k < 3 && p.grad_coefficients; ++k)
        copy({sums[k], p.outputs}, {result[part] + k * p.outputs, 0}, lines.repeats, p.outputs, Write::add);
    });
  };
  parallel(lines.parts, p.threads, work, p.grad_coefficients,
           [&](int part) { result.add_up(part, lines.parts); });
}

inline void combine_forward(const Combine<Real>& p) {
  if (!p.derivative) return combine_values<Vec>(p);
  with_constant<kMaxDerivative>(p.derivative, [&](auto order) { combine_values<Dual<order>>(p); });
}

inline void combine_backward(const Combine<Real>& p) {
  if (!p.derivative) return combine_gradients<Vec>(p);
  with_constant<kMaxDerivative>(p.derivative, [&](auto order) { combine_gradients<Dual<order>>(p); });
}

}  // namespace fckan::FCKAN_ISA
