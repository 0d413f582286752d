// Runs every kernel on buffers of exactly the right size, for the sanitizers to watch. Each instruction set
// and thread count must agree with the double-precision baseline, whose gradients must agree with finite
// differences. tests/kernels/ compares the formulas themselves with the reference.
#include "harness.h"
#include "plan_checks.h"
#include "runtime.h"

using namespace fckan;

namespace {

std::string primes(int derivative) { return std::string(derivative, '\''); }

void check_contraction(Shape shape, Basis basis, int coefficients, int order = 0, bool uneven = false,
                       int derivative = 0) {
  const Values grid = make_grid(shape.inputs, basis, coefficients, order, uneven);
  const Index edges = shape.inputs * shape.outputs;
  const Values bias = random_values(shape.outputs, -1, 1);
  const std::vector<Values> arguments = {random_values(shape.rows * shape.inputs, -3, 3),
                                         random_values(is_base(basis) ? 0 : edges * coefficients, -1, 1),
                                         random_values(edges, -1, 1)};
  const Values ones(shape.rows * shape.inputs, 1);
  check("basis " + std::to_string(int(basis)) + " of " + std::to_string(coefficients) + primes(derivative),
        shape, arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays;
          Contraction<T> p = {{shape.rows, shape.inputs, shape.outputs, threads},
                              basis,
                              coefficients,
                              order,
                              derivative,
                              uneven,
                              arrays.input(given[0]),
                              derivative ? arrays.input(ones) : nullptr,
                              arrays.input(given[1]),
                              arrays.input(given[2]),
                              arrays.input(bias),
                              arrays.input(grid),
                              arrays.input(grad_y),
                              arrays.result(grad_y.size())};
          p.base = is_base(basis) ? basis : uneven ? Basis::gelu : Basis::base;
          kernels.contraction_forward(p);
          p.grad_x = arrays.result(given[0].size());
          p.grad_weight = arrays.result(given[1].size());
          p.grad_base_weight = arrays.result(given[2].size());
          kernels.contraction_backward(p);
          return arrays.found();
        });
}

// Two images of `channels`, whose three axes all have the part `axis`, to `outputs` channels.
void check_convolution(ConvolutionAxis axis, Index channels, Index outputs, bool skip) {
  const auto cube = [](Index side) { return side * side * side; };
  const Convolution geometry = {{axis, axis, axis}, 2, channels, channels * cube(axis.pixels), skip};
  const Shape layer = {0, channels * cube(axis.reads), outputs * cube(axis.shifts)};
  const Values grid = make_grid(layer.inputs, Basis::bs, 8, 3);
  const std::vector<Values> arguments = {random_values(2 * geometry.image_stride, -3, 3),
                                         random_values(layer.inputs * 8 * layer.outputs, -1, 1)};
  check("convolution", {2 * cube(axis.positions), layer.inputs, outputs}, arguments,
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays;
          const auto zeros = [&](std::size_t size) {
            return std::fill_n(arrays.result(size), size, 0) - size;
          };
          Contraction<T> p = {{0, layer.inputs, layer.outputs, threads}, Basis::bs, 8, 3};
          p.x = arrays.input(given[0]), p.weight = arrays.input(given[1]), p.grid = arrays.input(grid);
          p.y = zeros(grad_y.size());
          kernels.convolve_basis(geometry, p);
          p.grad_y = arrays.input(grad_y), p.grad_x = zeros(given[0].size());
          p.grad_weight = arrays.result(given[1].size());
          kernels.convolve_basis(geometry, p);
          return arrays.found();
        });
}

void check_edge_sum(Shape shape, Wavelet wavelet, int derivative = 0, int by_scale = 0) {
  const Index edges = shape.inputs * shape.outputs;
  const Values bias = random_values(shape.outputs, -1, 1);
  const std::vector<Values> arguments = {random_values(shape.rows * shape.inputs, -3, 3),
                                         random_values(edges, -1, 1), random_values(edges, 0.5, 2),
                                         random_values(edges, -1, 1)};
  const Values ones(shape.rows * shape.inputs, 1);
  check("wavelet " + std::to_string(int(wavelet)) + primes(derivative + by_scale), shape, arguments,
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
                                arrays.result(edges),
                                derivative + by_scale ? arrays.input(ones) : nullptr,
                                derivative,
                                by_scale};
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

// `shape.outputs` counts the groups. An order of 0 stands for the rational curve.
void check_activation(Shape shape, int coefficients, int order) {
  const Values grid = order ? make_grid(shape.outputs, Basis::bs, coefficients, order) : Values{};
  const Values offset = random_values(shape.rows * shape.inputs, -1, 1);
  check("activation of order " + std::to_string(order), {shape.rows, shape.inputs, shape.inputs},
        {random_values(offset.size(), -3, 3), random_values(shape.outputs * coefficients, -1, 1)},
        [&]<class T>(const Kernels<T>& kernels, int threads, const std::vector<Values>& given,
                     const Values& grad_y) {
          Arrays<T> arrays;
          const Activation<T> p = {{shape.rows, shape.inputs, shape.outputs, threads},
                                   coefficients,
                                   order,
                                   arrays.input(given[0]),
                                   order ? arrays.input(offset) : nullptr,
                                   arrays.input(grad_y),
                                   arrays.input(given[1]),
                                   arrays.input(grid),
                                   arrays.result(offset.size()),
                                   arrays.result(offset.size()),
                                   arrays.result(given[1].size()),
                                   !order};
          kernels.activation_forward(p);
          kernels.activation_backward(p);
          return arrays.found();
        });
}

}  // namespace

int main() {
#ifdef __linux__
  expect(use_threads_of("libgomp.so.1"), "an OpenMP runtime is found, so that threads are tested");
#endif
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
    for (const Basis basis :
         {Basis::base, Basis::gelu, Basis::rswaf, Basis::chebyshev, Basis::legendre, Basis::fourier})
      check_contraction(shape, basis, is_base(basis) ? 1 : 6);
    check_contraction(shape, Basis::rbf, 300);
    for (int k = 0; k <= int(Wavelet::meyer); ++k) check_edge_sum(shape, Wavelet(k));
    for (int k = 0; k <= int(Combiner::learned); ++k) check_combine(shape, Combiner(k));
  }
  for (int derivative = 1; derivative < kMaxDerivative; ++derivative) {
    const Shape shape = {19, 3, 5};
    check_contraction(shape, Basis::bs, 9, 5, derivative == 2, derivative);
    for (const Basis basis :
         {Basis::base, Basis::gelu, Basis::rbf, Basis::rswaf, Basis::legendre, Basis::fourier})
      check_contraction(shape, basis, is_base(basis) ? 1 : 6, 0, false, derivative);
    for (const Wavelet wavelet : {Wavelet::dog, Wavelet::morlet, Wavelet::shannon})
      check_edge_sum(shape, wavelet, derivative - derivative / 2, derivative / 2);
  }
  for (const Shape shape : {Shape{1, 1, 1}, {19, 6, 6}, {7, 111, 3}, {700, 96, 2}}) {
    check_activation(shape, 8, 3);
    check_activation(shape, 47, 7);
    check_activation(shape, kNumeratorTerms + kDenominatorTerms, 0);
  }
  for (const Shape shape : {Shape{1, 3, 1}, {19, 5, 2}, {1100, 4, 3}, {70, 37, 19}})
    check_plan("plan", shape, every_step(shape, 3));
  for (const Shape shape : {Shape{19, 5, 2}, {2100, 4, 3}, {70, 37, 19}}) check_steered_plan(shape);
  for (int loss = 0; loss <= int(Loss::cross_entropy); ++loss) check_training(Loss(loss));
  for (int order = 0; order <= kMaxDerivative; ++order)
    for (const Sharing sharing : {Sharing::none, Sharing::repeats, Sharing::per_row})
      check_plan_derivative({order < 3 ? 139 : 5, 6 + 5 * (order % 2), 2}, order, sharing);
  for (const bool skip : {false, true}) {
    check_convolution({9, 9, -1, 1, 1, 1, 3, 1}, 5, 3, skip);   // a 3x3x3 kernel as shifts
    check_convolution({9, 5, -1, 2, 3, 1, 1, 1}, 1, 17, skip);  // and with a stride, as reads
    check_convolution({6, 3, -1, 2, 2, 1, 2, 1}, 2, 1, skip);
  }
  for (const Index size : {1, 37, 70001}) check_adamw(size);
  check_combine({4099, kMaxBranches, 9}, Combiner::learned);
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
