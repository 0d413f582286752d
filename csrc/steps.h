// The interface of whole plans, which backends/steps.py describes, and of training them.
#pragma once

#include <cstdint>

#include "fckan.h"

namespace fckan {

enum class StepKind {
  norm,
  batch_norm,
  affine,
  contraction,
  edge_sum,
  linear,
  fixed,
  silu,
  products,
  activation,
  add,
  combine,
  concat
};

constexpr int kStepTensors = 4;

// The functions of functions/elementary.py. Every power of `u` is `power`.
// clang-format off
#define FCKAN_ELEMENTARY(X)                                                         \
  X(power) X(exp) X(log) X(abs) X(sin) X(cos) X(tan) X(sinh) X(cosh) X(tanh) X(erf) \
  X(arcsin) X(arccos) X(arctan) X(arcsinh) X(arctanh) X(sigmoid) X(gaussian)
// clang-format on
#define FCKAN_ENUMERATOR(name) name,
enum class Elementary { FCKAN_ELEMENTARY(FCKAN_ENUMERATOR) };

struct FixedEdge {
  Elementary function;
  Index source, target;
  double exponent;
  double low, high;     // the ends of the function's domain, or NaN where it has none
  double below, above;  // its values past those ends
};

// Step `k` makes value `k + 1`. Value 0 is the input.
struct Step {
  StepKind kind;
  int input_count, inputs[kMaxBranches];
  Index input_width, width;
  int tensors[kStepTensors];  // -1 for one that is left out
  Index sizes[kStepTensors];  // the number of elements in each of those tensors
  Index saved;                // how many saved columns precede this step's value; -1 if it is not saved
  int function;               // a Basis, a Wavelet or a Combiner
  int coefficients, order;
  bool uneven;
  double constant;  // a norm's epsilon, or a wavelet's least scale
  double momentum;  // a batch norm's momentum, or negative if it uses its running statistics
  const FixedEdge* edges;
  Index edge_count;
  Basis base;  // the curve of a contraction's base term
};

// Whether a row's result depends on the other rows.
constexpr bool uses_batch(const Step& step) {
  return step.kind == StepKind::batch_norm && step.momentum >= 0;
}

// How a tensor of shape [inputs, coefficients, outputs] is made from `count` pieces. If it `stacks`, it has
// one piece for each input. Otherwise it is the first piece times the others, which are [inputs, outputs].
struct Assembly {
  bool stacks;
  int count;
  const int* pieces;
  Index inputs, coefficients, outputs;

  Index size() const { return inputs * coefficients * outputs; }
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
  // Either empty, or one entry for each tensor. With entries, `tensors` and `grad_tensors` list the pieces.
  const Assembly* assembly;
  int assembly_count;
};

// The gradients of `grad_y · Dⁿy[directions]`, where `n = order`. The gradient for `grad_y` itself goes to
// `y`, and nothing is `saved`. A call solves `repeats` problems on the same input and weights, so each array
// of rows except `x` holds that many sets of rows. A stride of 0 gives every repeat the same set.
template <class T>
struct NetworkDerivative : Network<T> {
  int order;
  const T* directions[kMaxDerivative];  // each [rows, inputs]
  T* grad_directions[kMaxDerivative];   // null where it is not wanted
  Index repeats, direction_strides[kMaxDerivative], grad_y_stride;
  bool per_row;  // if set, `grad_tensors` get each row's gradient, not their sum; `repeats` is then 1
};

// The values of a contraction's terms in bfloat16, each `[inputs * coefficients, rows]`. If the contraction
// has a `grad_x`, the arrays hold the values' gradients on entry.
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

enum class Loss { squared, absolute, huber, binary_cross_entropy, cross_entropy };

// A parameter and its state in AdamW. It appears `uses` times among a plan's pieces, at `pieces`.
template <class T>
struct Trained {
  Index size;
  int uses;
  const int* pieces;
  T *weight, *mean, *square;
  float* count;
  double weight_decay;
};

// `batches` steps of AdamW. Each takes `batch_rows` rows, and the last takes what is left of `network.rows`.
template <class T>
struct Training {
  // `x` is the table of inputs. `y`, unless it is null, gets the outputs of all the batches.
  Network<T> network;
  int piece_count;
  Index saved_width, batches, batch_rows;
  const std::int64_t* order;   // the rows of the tables to take, or null to take them as they come
  const T *targets, *weights;  // for each row of the table; either may be null
  const std::int64_t* labels;  // in place of `targets`, for the cross-entropy
  Loss loss;
  double loss_setting, loss_scale;  // Huber's delta or the label smoothing, and a factor on the loss
  const float* rates;               // the learning rate of each step
  double beta1, beta2, epsilon;
  const Trained<T>* parameters;
  int parameter_count;
};

}  // namespace fckan
