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

inline void check_plan(const std::string& name, Shape shape, PlanBuilder plan,
                       const std::vector<Assembly>& assembly = {}) {
  const Index in = shape.inputs, out = shape.outputs, saved_width = plan.place_saved();

  check(name, shape, plan.arguments,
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
          p.assembly = assembly.data(), p.assembly_count = int(assembly.size());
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

// The steps that have kernels only for first derivatives: fixed edges, both kinds of batch norm, and an
// activation. The first layer's weight is assembled from a weight and two factors, and the edges' numbers
// from rows.
inline void check_steered_plan(Shape shape) {
  const Index in = shape.inputs, out = shape.outputs;
  PlanBuilder plan = {{in}, {random_values(shape.rows * in, -3, 3)}};
  const auto constant = [&](int k, Values values) {
    plan.steps.back().tensors[k] = int(plan.sources.size()), plan.steps.back().sizes[k] = values.size();
    plan.sources.push_back({true, plan.grids.size()}), plan.grids.push_back(std::move(values));
  };
  const int splines = plan.contraction(0, out, Basis::bs, 3);
  const FixedEdge edges[] = {{Elementary::sin, 0, out - 1, 0, NAN, NAN},
                             {Elementary::power, in - 1, 0, 2, NAN, NAN}};
  const int fixed = plan.add(StepKind::fixed, {0}, out, {4});
  plan.steps.back().edges = edges, plan.steps.back().edge_count = 2, plan.steps.back().sizes[0] = 8;
  constant(1, {0.5, 0.7, 0, 1});
  int value = plan.add(StepKind::add, {splines, fixed}, out);
  for (const double momentum : {0.1, -1.0}) {
    value = plan.add(StepKind::batch_norm, {value}, out, {out, out});
    plan.steps.back().momentum = momentum;
    constant(2, random_values(out, -1, 1)), constant(3, random_values(out, 0.5, 2));
  }
  plan.add(StepKind::activation, {value, splines}, out, {8 * out});
  plan.steps.back().coefficients = 8, plan.steps.back().order = 3;
  constant(1, make_grid(out, Basis::bs, 8, 3));

  std::deque<std::vector<int>> pieces;
  std::vector<Assembly> assembly;
  for (int k = 0; k < int(plan.sources.size()); ++k)
    assembly.push_back({false, 1, pieces.emplace_back(1, k).data()});
  const auto piece = [&](Index size) {
    plan.sources.push_back({false, plan.arguments.size()}),
        plan.arguments.push_back(random_values(size, -1, 1));
    return int(plan.sources.size()) - 1;
  };
  const int scaler = piece(in * out), mask = piece(in * out), numbers = plan.steps[fixed - 1].tensors[0];
  assembly[0] = {false, 3, pieces.emplace_back(std::vector{0, scaler, mask}).data(), in, 8, out};
  assembly[1] = {false, 2, pieces.emplace_back(std::vector{1, mask}).data(), in, 1, out};
  assembly[numbers] = {true, 2, pieces.emplace_back(std::vector{numbers, piece(4)}).data(), 2, 1, 4};
  check_plan("steered plan", shape, plan, assembly);
}

// Sixty steps on a linear map of the inputs must bring each loss down, from a shuffled table with a short
// last batch.
inline void check_training(Loss loss) {
  const Index rows = 59 * 7 + 3, in = 3, out = 2, batches = 60;
  PlanBuilder plan = {{in}, {random_values(rows * in, -1, 1)}};
  plan.add(StepKind::linear, {0}, out, {in * out, out});
  Values targets(rows * out);
  std::vector<std::int64_t> labels(rows), order(rows);
  for (Index r = 0; r < rows; ++r)
    labels[r] = plan.arguments[0][r * in] > 0, targets[r * out + labels[r]] = 1, order[r] = rows - 1 - r;
  const std::vector<float> rates(batches, 0.02f);
  const auto learns = [&]<class T>(const Kernels<T>& kernels) {
    Arrays<T> arrays;
    const int pieces[] = {0, 1};
    float counts[2] = {};
    const T* tensors[2];
    Trained<T> trained[2];
    for (int k = 0; k < 2; ++k) {
      const Values &start = plan.arguments[k + 1], zeros(start.size());
      const auto own = [&](const Values& values) { return const_cast<T*>(arrays.input(values)); };
      trained[k] = {Index(start.size()), 1, pieces + k, own(start), own(zeros), own(zeros), counts + k, 0.01};
      tensors[k] = trained[k].weight;
    }
    const Training<T> p = {{{rows, in, out, 2},
                            plan.steps.data(),
                            1,
                            tensors,
                            arrays.input(plan.arguments[0]),
                            nullptr,
                            arrays.result(rows * out)},
                           2,
                           0,
                           batches,
                           7,
                           order.data(),
                           arrays.input(targets),
                           arrays.input(random_values(rows, 0.5, 1.5)),
                           labels.data(),
                           loss,
                           0.3,
                           1,
                           rates.data(),
                           0.9,
                           0.999,
                           1e-8,
                           trained,
                           2};
    const double first = kernels.train(p), second = kernels.train(p);
    return second < first && counts[1] == 2 * batches && std::isfinite(arrays.results[0].back());
  };
  for (const InstructionSet* set = instruction_sets(); set->name; ++set)
    expect(learns(*set->float32) && learns(*set->float64),
           "training on loss " + std::to_string(int(loss)) + " " + set->name);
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
