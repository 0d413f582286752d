// A plan with a step of every kind, and the optimizer's step.
#pragma once

#include <utility>

#include "harness.h"
#include "steps.h"

namespace fckan {

// Steps with random tensors. `arguments` are the input, then the tensors that have a gradient.
struct PlanBuilder {
  struct Source {
    bool is_grid;
    std::size_t index;
  };

  std::vector<Index> widths;
  std::vector<Values> arguments, grids;
  std::vector<Source> sources;
  std::vector<Step> steps;

  // A size of 0 leaves that tensor out. Returns the step's value.
  int add(StepKind kind, std::vector<int> inputs, Index width, std::vector<Index> sizes = {},
          int function = 0) {
    Step step = {kind, int(inputs.size())};
    std::copy(inputs.begin(), inputs.end(), step.inputs);
    step.input_width = widths[inputs[0]], step.width = width, step.saved = -1, step.function = function;
    step.constant = 1e-4;
    sizes.resize(kStepTensors);
    const double size = 1 / std::sqrt(step.input_width);
    for (int k = 0; k < kStepTensors; ++k) {
      step.sizes[k] = sizes[k], step.tensors[k] = sizes[k] ? int(sources.size()) : -1;
      if (!sizes[k]) continue;
      sources.push_back({false, arguments.size()});
      const bool is_scale = kind == StepKind::edge_sum && k == 1;
      arguments.push_back(is_scale ? random_values(sizes[k], 0.5, 2) : random_values(sizes[k], -size, size));
    }
    steps.push_back(step);
    widths.push_back(width);
    return int(steps.size());
  }

  int contraction(int input, Index width, Basis basis, int order) {
    const Index edges = widths[input] * width;
    const int value = add(StepKind::contraction, {input}, width, {edges * 8, edges, width}, int(basis));
    Step& step = steps.back();
    step.coefficients = 8, step.order = order, step.tensors[3] = int(sources.size());
    sources.push_back({true, grids.size()});
    step.sizes[3] = grids.emplace_back(make_grid(widths[input], basis, 8, order)).size();
    return value;
  }

  // Give a place to each value that a backward pass reads. Returns their total width.
  Index place_saved() {
    std::vector<bool> read(widths.size());
    for (const Step& step : steps)
      if (step.kind != StepKind::add && step.kind != StepKind::concat)
        for (int k = 0; k < step.input_count; ++k) read[step.inputs[k]] = true;
    Index total = 0;
    for (std::size_t value = 1; value < widths.size(); ++value)
      if (read[value]) steps[value - 1].saved = total, total += widths[value];
    return total;
  }
};

inline PlanBuilder every_step(Shape shape, int spline_order) {
  const Index in = shape.inputs, hidden = in + 2, out = shape.outputs, edges = in * hidden;
  PlanBuilder plan = {{in}, {random_values(shape.rows * in, -3, 3)}};
  const int normed = plan.add(StepKind::norm, {0}, in, {in, in});
  const int splines =
      plan.contraction(plan.add(StepKind::affine, {normed}, in, {in, in}), hidden, Basis::bs, spline_order);
  const int wavelets =
      plan.add(StepKind::edge_sum, {0}, hidden, {edges, edges, edges, hidden}, int(Wavelet::dog));
  const int sum =
      plan.add(StepKind::add, {plan.add(StepKind::silu, {splines}, hidden), wavelets}, hidden, {hidden});
  const int joined = plan.add(StepKind::concat, {sum, splines}, 2 * hidden);
  const int products = plan.add(StepKind::products, {joined}, 2 * hidden - 2);
  const int linear = plan.add(StepKind::linear, {products}, out, {(2 * hidden - 2) * out, out});
  plan.add(StepKind::combine, {linear, plan.contraction(sum, out, Basis::rbf, 0)}, out, {3 * out, out},
           int(Combiner::learned));
  return plan;
}

inline void check_plan(Shape shape) {
  PlanBuilder plan = every_step(shape, 3);
  const Index in = shape.inputs, out = shape.outputs, saved_width = plan.place_saved();

  check("plan", shape, plan.arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays, scratch;
          T* const y = arrays.result(grad_y.size());
          T* const grad_x = arrays.result(given[0].size());
          std::vector<const T*> tensors;
          std::vector<T*> grads;
          for (const auto [is_grid, index] : plan.sources) {
            tensors.push_back(arrays.input(is_grid ? plan.grids[index] : given[index]));
            grads.push_back(is_grid ? nullptr : arrays.result(given[index].size()));
          }
          Network<T> p = {
              {shape.rows, in, out, threads}, plan.steps.data(), int(plan.steps.size()),       tensors.data(),
              arrays.input(given[0]),         nullptr,           scratch.result(grad_y.size())};
          kernels.plan_forward(p);  // as for inference, with nothing saved
          p.saved = scratch.result(shape.rows * saved_width), p.y = y;
          kernels.plan_forward(p);
          const auto same = [](T a, T b) {
            return std::isnan(a) ? std::isnan(b) : !(std::abs(a - b) > T(1e-4) * (1 + std::abs(a)));
          };
          expect(std::equal(y, y + grad_y.size(), scratch.results[0].begin(), same),
                 "a plan's output, saving or not");
          p.y = nullptr, p.grad_y = arrays.input(grad_y), p.grad_x = grad_x, p.grad_tensors = grads.data();
          kernels.plan_backward(p);
          return arrays.found();
        });
}

enum class Sharing { none, repeats, per_row };

// However a call shares its work, the sums of its results are the same.
inline void check_plan_derivative(Shape shape, int order, Sharing sharing) {
  PlanBuilder plan = every_step(shape, 7);
  plan.place_saved();
  const std::size_t first_direction = plan.arguments.size();
  for (int n = 0; n < order; ++n) plan.arguments.push_back(random_values(shape.rows * shape.inputs, -1, 1));

  check("plan derivative " + std::to_string(order), shape, plan.arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays, scratch;
          NetworkDerivative<T> p = {
              {{shape.rows, shape.inputs, shape.outputs, threads}, plan.steps.data(), int(plan.steps.size())},
              order};
          p.x = arrays.input(given[0]), p.grad_y = arrays.input(grad_y), p.repeats = 1;
          p.y = arrays.result(grad_y.size()), p.grad_x = arrays.result(given[0].size());
          std::vector<const T*> tensors;
          std::vector<T*> grads, others;
          for (const auto [is_grid, index] : plan.sources) {
            tensors.push_back(arrays.input(is_grid ? plan.grids[index] : given[index]));
            grads.push_back(is_grid ? nullptr : arrays.result(given[index].size()));
            const bool each = sharing == Sharing::per_row && !is_grid;
            others.push_back(each ? scratch.result(shape.rows * given[index].size()) : nullptr);
          }
          for (int n = 0; n < order; ++n) {
            p.directions[n] = arrays.input(given[first_direction + n]);
            p.grad_directions[n] = arrays.result(given[0].size());
          }
          p.tensors = tensors.data(), p.grad_tensors = grads.data();
          kernels.plan_derivative(p);

          p.grad_tensors = others.data();
          if (sharing == Sharing::per_row) {
            p.per_row = true;
            kernels.plan_derivative(p);
            for (std::size_t k = 0; k < grads.size(); ++k)
              if (const Index size = grads[k] ? given[plan.sources[k].index].size() : 0) {
                std::fill_n(grads[k], size, 0);
                for (Index at = 0; at < shape.rows * size; ++at) grads[k][at % size] += others[k][at];
              }
          } else if (sharing == Sharing::repeats) {
            T* const first = std::exchange(p.grad_x, scratch.result(2 * given[0].size()));
            p.repeats = 2, p.y = nullptr, std::fill_n(p.grad_directions, order, nullptr);
            kernels.plan_derivative(p);
            std::copy_n(p.grad_x + given[0].size(), given[0].size(), first);
          }
          return arrays.found();
        });
}

// From moments of 0, the first update moves each weight by the rate, against its gradient's sign.
inline void check_adamw(Index size) {
  const Values start = random_values(size, -1, 1), grad = random_values(size, 0.5, 2);
  const auto is_right = [&]<class T>(const Kernels<T>& kernels) {
    std::vector<T> weight(start.begin(), start.end()), gradient(grad.begin(), grad.end()), mean(size),
        square(size);
    kernels.adamw(
        {size, 3, 1, 0.1, 0.5, 0.9, 0.999, 1e-8, gradient.data(), weight.data(), mean.data(), square.data()});
    return std::equal(start.begin(), start.end(), weight.begin(),
                      [](double before, T after) { return std::abs(0.95 * before - 0.1 - after) < 1e-5; });
  };
  for (const InstructionSet* set = instruction_sets(); set->name; ++set)
    expect(is_right(*set->float32) && is_right(*set->float64),
           "adamw of " + std::to_string(size) + " " + set->name);
}

}  // namespace fckan
