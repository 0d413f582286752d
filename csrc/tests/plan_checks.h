// A plan with a step of every kind, and the optimizer's step.
#pragma once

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

inline void check_plan(Shape shape) {
  const Index in = shape.inputs, hidden = in + 2, out = shape.outputs, edges = in * hidden;
  PlanBuilder plan = {{in}, {random_values(shape.rows * in, -3, 3)}};
  const int normed = plan.add(StepKind::norm, {0}, in, {in, in});
  const int splines =
      plan.contraction(plan.add(StepKind::affine, {normed}, in, {in, in}), hidden, Basis::bs, 3);
  const int wavelets =
      plan.add(StepKind::edge_sum, {0}, hidden, {edges, edges, edges, hidden}, int(Wavelet::dog));
  const int sum =
      plan.add(StepKind::add, {plan.add(StepKind::silu, {splines}, hidden), wavelets}, hidden, {hidden});
  const int joined = plan.add(StepKind::concat, {sum, splines}, 2 * hidden);
  const int products = plan.add(StepKind::products, {joined}, 2 * hidden - 2);
  const int linear = plan.add(StepKind::linear, {products}, out, {(2 * hidden - 2) * out, out});
  plan.add(StepKind::combine, {linear, plan.contraction(sum, out, Basis::rbf, 0)}, out, {3 * out, out},
           int(Combiner::learned));
  const Index saved_width = plan.place_saved();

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
