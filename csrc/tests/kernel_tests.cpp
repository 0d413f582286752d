// Runs every kernel on buffers of exactly the right size, for the sanitizers to watch. Each instruction set
// and thread count must agree with the double-precision baseline, whose gradients must agree with finite
// differences. tests/kernels/ compares the formulas themselves with the reference.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "fckan.h"

using namespace fckan;

namespace {

using Values = std::vector<double>;

int passed = 0, failed = 0;

void expect(bool condition, const std::string& what) {
  ++(condition ? passed : failed);
  if (!condition) std::printf("FAILED %s\n", what.c_str());
}

Values random_values(Index count, double low, double high) {
  static std::mt19937 generator(0);
  Values values(count);
  for (double& value : values) value = std::uniform_real_distribution<float>(low, high)(generator);
  return values;
}

// Owns a call's arrays. Results start as NaN, so that an unwritten element shows.
template <class T>
struct Arrays {
  std::deque<std::vector<T>> inputs, results;

  const T* input(const Values& values) { return inputs.emplace_back(values.begin(), values.end()).data(); }
  T* result(std::size_t count) {
    return results.emplace_back(count, std::numeric_limits<T>::quiet_NaN()).data();
  }

  std::vector<Values> found() const {
    std::vector<Values> all;
    for (const auto& result : results) all.emplace_back(result.begin(), result.end());
    return all;
  }
};

// `run(kernels, threads, arguments, grad_y)` returns the output, then the gradient of each argument.
template <class Run>
void check(const std::string& name, Shape shape, const std::vector<Values>& arguments, const Run& run) {
  const std::string label = name + " " + std::to_string(shape.rows) + "x" + std::to_string(shape.inputs) +
                            "x" + std::to_string(shape.outputs);
  const Values grad_y = random_values(shape.rows * shape.outputs, -1, 1);
  const InstructionSet* baseline = instruction_sets();
  while (baseline[1].name) ++baseline;
  const auto exact = run(*baseline->float64, 1, arguments, grad_y);

  const auto agrees = [&](const std::vector<Values>& found, double tolerance) {
    for (std::size_t k = 0; k < exact.size(); ++k) {
      double largest = 1;
      for (double value : exact[k]) largest = std::max(largest, std::abs(value));
      for (std::size_t at = 0; at < exact[k].size(); ++at)
        if (!(std::abs(found[k][at] - exact[k][at]) <= tolerance * largest)) return false;
    }
    return true;
  };
  for (const InstructionSet* set = instruction_sets(); set->name; ++set) {
    expect(agrees(run(*set->float64, 3, arguments, grad_y), 1e-12), label + " float64 " + set->name);
    expect(agrees(run(*set->float32, 2, arguments, grad_y), 1e-4), label + " float32 " + set->name);
  }

  constexpr double kStep = 1e-8;
  double predicted = 0, size = 0, measured = 0;
  auto moved = arguments;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    const Values direction = random_values(arguments[k].size(), -1, 1);
    for (std::size_t at = 0; at < direction.size(); ++at) {
      moved[k][at] += kStep * direction[at];
      predicted += exact[k + 1][at] * direction[at];
      size += std::pow(exact[k + 1][at] * direction[at], 2);
    }
  }
  const Values after = run(*baseline->float64, 1, moved, grad_y)[0];
  for (std::size_t at = 0; at < after.size(); ++at)
    measured += (after[at] - exact[0][at]) / kStep * grad_y[at];
  expect(std::abs(measured - predicted) <= 1e-4 * std::sqrt(size) + 1e-7, label + " finite differences");

  // Values that no grid holds must not steer a read or a write out of bounds.
  const double wild[] = {NAN, INFINITY, -INFINITY, 1e30, -1e30, 3e9};
  for (std::size_t at = 0; at < std::min<std::size_t>(moved[0].size(), 6); ++at) moved[0][at] = wild[at];
  expect(std::isnan(run(*instruction_sets()->float32, 2, moved, grad_y)[0][0]), label + " keeps a NaN");
}

void check_contraction(Shape shape, Basis basis, int coefficients, int order = 0, bool uneven = false) {
  Values grid;
  for (Index input = 0; input < shape.inputs; ++input) {
    const int intervals = coefficients - order;
    if (order && !uneven) grid.insert(grid.end(), {-1, intervals / 2.0});
    if (uneven)
      for (int k = -order; k <= coefficients; ++k)
        grid.push_back(float((2 * k + 0.5 * std::sin(k + input)) / intervals - 1));
    if (basis == Basis::rbf || basis == Basis::rswaf) {
      grid.push_back(2);
      for (double centre : random_values(coefficients, -2, 2)) grid.push_back(centre);
    }
  }
  const Index edges = shape.inputs * shape.outputs;
  const Values bias = random_values(shape.outputs, -1, 1);
  const std::vector<Values> arguments = {
      random_values(shape.rows * shape.inputs, -3, 3),
      random_values(basis == Basis::base ? 0 : edges * coefficients, -1, 1), random_values(edges, -1, 1)};
  check("basis " + std::to_string(int(basis)) + " of " + std::to_string(coefficients), shape, arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays;
          Contraction<T> p = {{shape.rows, shape.inputs, shape.outputs, threads},
                              basis,
                              coefficients,
                              order,
                              0,
                              uneven,
                              arrays.input(given[0]),
                              nullptr,
                              arrays.input(given[1]),
                              arrays.input(given[2]),
                              arrays.input(bias),
                              arrays.input(grid),
                              arrays.input(grad_y),
                              arrays.result(grad_y.size())};
          kernels.contraction_forward(p);
          p.grad_x = arrays.result(given[0].size());
          p.grad_weight = arrays.result(given[1].size());
          p.grad_base_weight = arrays.result(given[2].size());
          kernels.contraction_backward(p);
          return arrays.found();
        });
}

void check_edge_sum(Shape shape, Wavelet wavelet) {
  const Index edges = shape.inputs * shape.outputs;
  const Values bias = random_values(shape.outputs, -1, 1);
  const std::vector<Values> arguments = {random_values(shape.rows * shape.inputs, -3, 3),
                                         random_values(edges, -1, 1), random_values(edges, 0.5, 2),
                                         random_values(edges, -1, 1)};
  check("wavelet " + std::to_string(int(wavelet)), shape, arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays;
          const EdgeSum<T> p = {{shape.rows, shape.inputs, shape.outputs, threads},
                                wavelet,
                                T(1e-4),
                                arrays.input(given[0]),
                                arrays.input(given[1]),
                                arrays.input(given[2]),
                                arrays.input(given[3]),
                                arrays.input(bias),
                                arrays.input(grad_y),
                                arrays.result(grad_y.size()),
                                arrays.result(given[0].size()),
                                arrays.result(edges),
                                arrays.result(edges),
                                arrays.result(edges)};
          kernels.edge_sum_forward(p);
          kernels.edge_sum_backward(p);
          return arrays.found();
        });
}

// `shape.inputs` counts the branches.
void check_combine(Shape shape, Combiner combiner) {
  std::vector<Values> arguments;
  for (Index k = 0; k < shape.inputs; ++k)
    arguments.push_back(random_values(shape.rows * shape.outputs, -1, 1));
  arguments.push_back(random_values(combiner == Combiner::learned ? 3 * shape.outputs : 0, -1, 1));
  check("combiner " + std::to_string(int(combiner)), shape, arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays;
          Combine<T> p = {{shape.rows, shape.inputs, shape.outputs, threads},
                          combiner,
                          {},
                          arrays.input(given.back()),
                          nullptr,
                          arrays.input(grad_y),
                          arrays.result(grad_y.size())};
          for (Index k = 0; k < shape.inputs; ++k) {
            p.branches[k] = arrays.input(given[k]);
            p.grad_branches[k] = arrays.result(grad_y.size());
          }
          p.grad_coefficients = arrays.result(given.back().size());
          kernels.combine_forward(p);
          kernels.combine_backward(p);
          return arrays.found();
        });
}

}  // namespace

int main() {
  for (const Shape shape :
       {Shape{1, 1, 1}, {1, 21, 67}, {19, 7, 5}, {67, 135, 17}, {1100, 3, 2}, {270, 5, 131}, {35, 3, 531}}) {
    check_contraction(shape, Basis::bs, 8, 3);
    check_contraction(shape, Basis::bs, 43, 3, true);
    check_contraction(shape, Basis::rbf, 8);
    check_edge_sum(shape, Wavelet::dog);
    check_combine({shape.rows, 3, shape.outputs}, Combiner::learned);
  }
  for (const Shape shape : {Shape{19, 3, 5}, {37, 2, 70}}) {
    for (int order = 1; order <= kMaxOrder; ++order)
      for (const Basis basis : {Basis::bs, Basis::relu})
        for (const bool uneven : {false, true})
          check_contraction(shape, basis, order + (order % 2 ? 1 : 30), order, uneven);
    for (const Basis basis : {Basis::base, Basis::rswaf, Basis::chebyshev, Basis::legendre, Basis::fourier})
      check_contraction(shape, basis, basis == Basis::base ? 1 : 6);
    check_contraction(shape, Basis::rbf, 300);
    for (int k = 0; k <= int(Wavelet::meyer); ++k) check_edge_sum(shape, Wavelet(k));
    for (int k = 0; k <= int(Combiner::learned); ++k) check_combine(shape, Combiner(k));
  }
  check_combine({4099, kMaxBranches, 9}, Combiner::learned);
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
