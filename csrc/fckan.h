// The interface of the CPU kernels. Every array is row-major and contiguous, and no output overlaps an
// input. backends/reference/ defines what each operator computes.
#pragma once

#include <cstdint>

namespace fckan {

using Index = std::int64_t;

constexpr int kMaxOrder = 8;
constexpr int kMaxBranches = 16;
constexpr int kMaxDerivative = 4;

enum class Basis { base, gelu, bs, relu, rbf, rswaf, chebyshev, legendre, fourier };  // `base` is SiLU
enum class Wavelet { dog, mexican_hat, morlet, shannon, meyer };
enum class Combiner { sum, mean, product, sum_product, quadratic, cubic, min, max, learned };

// Whether `basis` is one of the single curves that a base weight may multiply.
constexpr bool is_base(Basis basis) { return basis == Basis::base || basis == Basis::gelu; }

// Each size is at least 1.
struct Shape {
  Index rows, inputs, outputs;
  int threads;
};

// In each operator, a forward pass writes `y` and a backward pass writes the gradients that are not null.
// Either all the gradients of an operator's weights are asked for, or none is.
template <class T>
struct Contraction : Shape {
  Basis basis;
  int coefficients, order, derivative;
  bool uneven;
  const T* x;            // [rows, inputs]
  const T* factor;       // [rows, inputs], or null
  const T* weight;       // [inputs, coefficients, outputs], or null if the basis `is_base`
  const T* base_weight;  // [inputs, outputs], or null
  const T* bias;         // [outputs], or null
  const T* grid;         // a row for each input, or null
  const T* grad_y;       // [rows, outputs]
  T *y, *grad_x, *grad_weight, *grad_base_weight;
  Basis base = Basis::base;  // the curve that `base_weight` multiplies
};

template <class T>
struct EdgeSum : Shape {
  Wavelet wavelet;
  T min_scale;
  const T* x;                             // [rows, inputs]
  const T *weight, *scale, *translation;  // [inputs, outputs]
  const T* bias;                          // [outputs], or null
  const T* grad_y;                        // [rows, outputs]
  T *y, *grad_x, *grad_weight, *grad_scale, *grad_translation;
  const T* factor;                   // [rows, inputs], or null
  int derivative, scale_derivative;  // by the input and by the scale; together at most kMaxDerivative
};

// `inputs` counts the branches.
template <class T>
struct Combine : Shape {
  Combiner combiner;
  const T* branches[kMaxBranches];  // each [rows, outputs]
  const T* coefficients;            // [3, outputs], for `learned`
  const T* bias;                    // [outputs], or null
  const T* grad_y;                  // [rows, outputs]
  T *y, *grad_coefficients, *grad_branches[kMaxBranches];
  int derivative;
  const T* const* directions;  // [derivative, branches], each [rows, outputs]
};

constexpr int kNumeratorTerms = 6, kDenominatorTerms = 4;

// `inputs` counts the features and `outputs` their groups. Each group has a B-spline on an even grid, or a
// `rational` curve. That has no offset, grid or order, and its weights are its numerator, then its
// denominator.
template <class T>
struct Activation : Shape {
  int coefficients, order;
  const T *x, *offset, *grad_y;  // [rows, inputs]
  const T* weight;               // [outputs, coefficients]
  const T* grid;                 // [outputs, 2]
  T *y, *grad_x, *grad_weight;
  bool rational;
  bool is_signed;  // whether a rational curve's denominator has powers of `x`, not of `|x|`
};

// One part of a convolution, along one axis; backends/window.py explains the words. Point `q` reads the
// pixels `first + q · stride + read · dilation`, and adds to the positions `q - shift · lag`.
struct ConvolutionAxis {
  Index pixels, positions, first, stride, reads, dilation, shifts, lag;
};

// It goes with a layer whose inputs are `[channels, reads]` and whose outputs are `[shifts, out]`. The
// layer's `x` and `grad_x` are `[images, channels, pixels]`, and its `y` and `grad_y` are `[images,
// positions, out]`. A pass adds to `y` or `grad_x`, and sets the weights' gradients. The layer has no bias,
// factor or derivative.
struct Convolution {
  ConvolutionAxis axes[3];
  Index images, channels, image_stride;
  bool skip;  // whether a pixel outside the image adds nothing. If not, it is 0.
};

// steps.h defines these.
template <class T>
struct Network;
template <class T>
struct NetworkDerivative;
template <class T>
struct AdamW;
template <class T>
struct Training;
struct Expanded;

template <class T>
struct Kernels {
  void (*plan_forward)(const Network<T>&);
  void (*plan_backward)(const Network<T>&);
  void (*plan_derivative)(const NetworkDerivative<T>&);
  void (*adamw)(const AdamW<T>&);
  double (*train)(const Training<T>&);  // returns the sum of the batches' mean losses times their rows
  void (*expand_to_memory)(const Contraction<T>&, const Expanded&);
  void (*contraction_forward)(const Contraction<T>&);
  void (*contraction_backward)(const Contraction<T>&);
  void (*edge_sum_forward)(const EdgeSum<T>&);
  void (*edge_sum_backward)(const EdgeSum<T>&);
  void (*combine_forward)(const Combine<T>&);
  void (*combine_backward)(const Combine<T>&);
  void (*activation_forward)(const Activation<T>&);
  void (*activation_backward)(const Activation<T>&);
  void (*contraction_per_sample)(const Contraction<T>&, Index samples);  // each sample has under 16 rows
  void (*convolve_basis)(const Convolution&, const Contraction<T>&);
  void (*convolve_wavelets)(const Convolution&, const EdgeSum<T>&);
};

struct InstructionSet {
  const char* name;
  const Kernels<float>* float32;
  const Kernels<double>* float64;
};

// The instruction sets that this processor supports, fastest first. An entry with a null name ends the list.
const InstructionSet* instruction_sets();

// Whether this processor has instructions that multiply bfloat16 numbers.
bool has_bfloat16();

}  // namespace fckan
