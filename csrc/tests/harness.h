// Buffers of exactly the right size, and the checks that every kernel goes through.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "fckan.h"

namespace fckan {

using Values = std::vector<double>;

inline int passed = 0, failed = 0;

inline void expect(bool condition, const std::string& what) {
  ++(condition ? passed : failed);
  if (!condition) std::printf("FAILED %s\n", what.c_str());
}

inline Values random_values(Index count, double low, double high) {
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

inline Values make_grid(Index inputs, Basis basis, int coefficients, int order, bool uneven = false) {
  Values grid;
  for (Index input = 0; input < inputs; ++input) {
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
  return grid;
}

}  // namespace fckan
