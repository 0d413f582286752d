// BatchNorm. With a momentum each row's result depends on all the rows, so the step must get the whole batch.
#pragma once

#include "../steps.h"
#include "rowwise.h"

namespace fckan::FCKAN_ISA {

class BatchNorm {
 public:
  // `tensors` are the weight, the bias, and the running mean and variance.
  BatchNorm(const Step& step, const Real* x, const Real* const* tensors, Index rows)
      : step_(step),
        tensors_(tensors),
        rows_(rows),
        width_(step.width),
        centred_(rows * width_),
        mean_(width_),
        variance_(width_),
        rate_(width_),
        scale_(width_),
        shift_(width_) {
    if (uses_batch(step)) column_sums(x, mean_, rows, width_);
    for (Index k = 0; k < width_; ++k) {
      mean_[k] = uses_batch(step) ? mean_[k] / rows : tensors[2][k];
      scale_[k] = 1, shift_[k] = -mean_[k];
    }
    affine_forward(x, scale_, shift_, centred_, rows, width_);
    if (uses_batch(step)) sums_with_centred(centred_, variance_);
    for (Index k = 0; k < width_; ++k) {
      variance_[k] = uses_batch(step) ? variance_[k] / rows : tensors[3][k];
      rate_[k] = Real(1 / __builtin_sqrt(variance_[k] + step.constant));
      scale_[k] = tensors[0][k] * rate_[k];
    }
  }

  void forward(Real* y) const {
    affine_forward(centred_, scale_, tensors_[1], y, rows_, width_);
    Real *mean = const_cast<Real*>(tensors_[2]), *variance = const_cast<Real*>(tensors_[3]);
    for (Index k = 0; k < width_ && uses_batch(step_); ++k) {
      mean[k] += Real(step_.momentum) * (mean_[k] - mean[k]);
      variance[k] += Real(step_.momentum) * (variance_[k] * rows_ / (rows_ - 1) - variance[k]);
    }
  }

  void backward(const Real* grad_y, Real* grad_x, Real* grad_weight, Real* grad_bias) const {
    const Buffer<Real> sums(width_), products(width_);
    column_sums(grad_y, sums, rows_, width_), sums_with_centred(grad_y, products);
    for (Index k = 0; k < width_ && grad_weight; ++k)
      grad_weight[k] = products[k] * rate_[k], grad_bias[k] = sums[k];
    if (!grad_x) return;
    affine_forward(grad_y, scale_, nullptr, grad_x, rows_, width_);
    if (!uses_batch(step_)) return;
    // The mean and the variance depend on the input too.
    for (Index k = 0; k < width_; ++k) {
      shift_[k] = -scale_[k] * sums[k] / rows_;
      products[k] *= -scale_[k] * rate_[k] * rate_[k] / rows_;
    }
    affine_forward(centred_, products, shift_, centred_, rows_, width_);
    copy({centred_, 0}, {grad_x, 0}, 1, rows_ * width_, Write::add);
  }

 private:
  // Each column's sum of `values` times the centred input.
  void sums_with_centred(const Real* values, Real* to) const {
    for_pieces({0, rows_}, 1024, kLanes, [&](Index row, Index rows) {
      const Columns sums(rows, width_);
      const Real *a = values + row * width_, *b = centred_ + row * width_;
      sums.walk([&](Index at, Index column, Index count)
                    FCKAN_LAMBDA { sums.add(column, load(a + at, count) * load(b + at, count)); });
      sums.write_sums(to, assign_if(row == 0));
    });
  }

  const Step& step_;
  const Real* const* tensors_;
  Index rows_, width_;
  Buffer<Real> centred_, mean_, variance_, rate_, scale_, shift_;
};

}  // namespace fckan::FCKAN_ISA
