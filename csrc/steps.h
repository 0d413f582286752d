// The interface of whole plans, which backends/steps.py describes, and of the optimizer's step.
#pragma once

#include "fckan.h"

namespace fckan {

enum class StepKind { norm, affine, contraction, edge_sum, linear, add, silu, products, combine, concat };

constexpr int kStepTensors = 4;

// Step `k` makes value `k + 1`. Value 0 is the input.
struct Step {
  StepKind kind;
  int input_count, inputs[kMaxBranches];
  Index input_width, width;
  int tensors[kStepTensors];  // -1 for one that is left out
  Index sizes[kStepTensors];  // of those tensors, in elements
  Index saved;                // the saved columns before this step's value, or -1 if it is not saved
  int function;               // a Basis, a Wavelet or a Combiner
  int coefficients, order;
  bool uneven;
  double constant;  // a norm's epsilon, or a wavelet's least scale
};

template <class T>
struct Network : Shape {
  const Step* steps;
  int step_count;
  const T* const* tensors;
  const T* x;
  T* saved;  // written by a forward pass, unless null, and read by a backward pass
  T* y;
  const T* grad_y;
  T* grad_x;               // or null
  T* const* grad_tensors;  // null where it is not wanted
};

// The gradients of `grad_y · Dⁿy[directions]`, where `n = order`. That of `grad_y` itself goes to `y`, and
// nothing is `saved`. Each array of rows but `x` holds `repeats` sets of them, which are that many problems
// on the same input and weights. A stride of 0 gives all of them the same set.
template <class T>
struct NetworkDerivative : Network<T> {
  int order;
  const T* directions[kMaxDerivative];  // each [rows, inputs]
  T* grad_directions[kMaxDerivative];   // null where it is not wanted
  Index repeats, direction_strides[kMaxDerivative], grad_y_stride;
  bool per_row;  // each of `grad_tensors` has a leading axis of `rows`, instead of their sum; one repeat
};

// The values of a contraction's terms in bfloat16, each `[inputs * coefficients, rows]`. If the contraction
// has a `grad_x`, they come holding their own gradients.
struct Expanded {
  std::uint16_t* terms[2];
};

// One update of `size` weights. `count` is the number of updates, this one included.
template <class T>
struct AdamW {
  Index size;
  int threads;
  double count, learning_rate, weight_decay, beta1, beta2, epsilon;
  const T* grad;
  T *weight, *mean, *square;
};

}  // namespace fckan
