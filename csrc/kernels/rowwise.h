// The small steps of a plan, in which each row of the result depends on the same row of the input.
// Every matrix is contiguous, and a gradient that is null is not wanted.
#pragma once

#include "bases.h"
#include "dense.h"

namespace fckan::FCKAN_ISA {

// A value for each column of a matrix, repeated so that narrow rows can be joined into whole vectors.
class Columns {
 public:
  // The columns start with `values`, or with zeros if that is null.
  Columns(Index rows, Index width, const Real* values = nullptr)
      : size_(rows * width),
        width_(width),
        repeats_(width % kLanes && width < 8 * kLanes ? least(rows, kLanes) : 1),
        line_(padded(repeats_ * width)) {
    fill({line_, 0}, nullptr, 1, padded(repeats_ * width));
    if (values) fill({line_, width}, values, repeats_, width);
  }

  // Call `body(element, column, count)` for each vector of the matrix. `column` is for `at` and `add`.
  template <class Body>
  FCKAN_INLINE void walk(const Body& body) const {
    for (Index start = 0, length = repeats_ * width_; start < size_; start += length)
      for_vectors(least(length, size_ - start),
                  [&](Index k, Index count) FCKAN_LAMBDA { body(start + k, k, count); });
  }

  FCKAN_INLINE Vec at(Index column) const { return load(line_ + column); }
  FCKAN_INLINE void add(Index column, Vec value) const { store(line_ + column, at(column) + value); }

  // Each column's total of what was added.
  void write_sums(Real* to, Write how = Write::assign) const {
    if (!to) return;
    for (Index column = 0; column < width_; ++column) {
      Real sum = how == Write::add ? to[column] : 0;
      for (Index k = 0; k < repeats_; ++k) sum += line_[k * width_ + column];
      to[column] = sum;
    }
  }

 private:
  Index size_, width_, repeats_;
  Buffer<Real> line_;
};

inline void column_sums(const Real* from, Real* to, Index all_rows, Index width) {
  // Summing each block first, and then the blocks, reduces rounding error over a long batch.
  for_pieces({0, to ? all_rows : 0}, 1024, kLanes, [&](Index row, Index rows) {
    const Columns sums(rows, width);
    sums.walk([&](Index at, Index column, Index count)
                  FCKAN_LAMBDA { sums.add(column, load(from + row * width + at, count)); });
    sums.write_sums(to, assign_if(row == 0));
  });
}

inline void affine_forward(const Real* x, const Real* scale, const Real* shift, Real* y, Index rows,
                           Index width) {
  const Columns scales(rows, width, scale), shifts(rows, width, shift);
  scales.walk([&](Index at, Index column, Index count) FCKAN_LAMBDA {
    store(y + at, load(x + at, count) * scales.at(column) + shifts.at(column), count);
  });
}

inline void affine_backward(const Real* grad_y, const Real* x, const Real* scale, Real* grad_x,
                            Real* grad_scale, Index rows, Index width) {
  const Columns scales(rows, width, scale), sums(rows, width);
  scales.walk([&](Index at, Index column, Index count) FCKAN_LAMBDA {
    const Vec grad = load(grad_y + at, count);
    if (grad_x) store(grad_x + at, grad * scales.at(column), count);
    if (grad_scale) sums.add(column, grad * load(x + at, count));
  });
  sums.write_sums(grad_scale);
}

inline void add_forward(const Real* const* inputs, int input_count, const Real* bias, Real* y, Index rows,
                        Index width) {
  const Columns biases(rows, width, bias);
  biases.walk([&](Index at, Index column, Index count) FCKAN_LAMBDA {
    Vec sum = load(inputs[0] + at, count);
    for (int k = 1; k < input_count; ++k) sum += load(inputs[k] + at, count);
    store(y + at, sum + biases.at(column), count);
  });
}

// One row, with its mean subtracted and divided by its standard deviation.
class Standardized {
 public:
  FCKAN_INLINE Standardized(const Real* x, Index width, Real epsilon) : x_(x) {
    Vec sum{}, squares{};
    for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA { sum += load(x + k, count); });
    mean_ = lane_sum(sum) / width;
    for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA {
      const Vec offset = at(k, count);
      squares += offset * offset;
    });
    rate = 1 / Real(__builtin_sqrt(lane_sum(squares) / width + epsilon));
  }

  FCKAN_INLINE Vec at(Index k, Index count) const {
    return first_lanes((load(x_ + k, count) - mean_) * rate, count);
  }

  Real rate = 1;

 private:
  const Real* x_;
  Real mean_;
};

inline void norm_forward(const Real* x, const Real* weight, const Real* bias, Real epsilon, Real* y,
                         Index rows, Index width) {
  for (Index row = 0; row < rows; ++row, x += width, y += width) {
    const Standardized unit(x, width, epsilon);
    for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA {
      store(y + k, unit.at(k, count) * load(weight + k, count) + load(bias + k, count), count);
    });
  }
}

inline void norm_backward(const Real* grad_y, const Real* x, const Real* weight, Real epsilon, Real* grad_x,
                          Real* grad_weight, Index rows, Index width) {
  const Columns sums(1, width);
  for (Index row = 0; row < rows; ++row, x += width, grad_y += width) {
    const Standardized unit(x, width, epsilon);
    Vec plain{}, tilted{};
    for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA {
      const Vec grad = load(grad_y + k, count), value = unit.at(k, count),
                scaled = grad * load(weight + k, count);
      sums.add(k, grad * value);
      plain += scaled, tilted += scaled * value;
    });
    if (!grad_x) continue;
    const Real offset = lane_sum(plain) / width, tilt = lane_sum(tilted) / width;
    for_vectors(width, [&](Index k, Index count) FCKAN_LAMBDA {
      const Vec scaled = load(grad_y + k, count) * load(weight + k, count);
      store(grad_x + row * width + k, (scaled - offset - unit.at(k, count) * tilt) * unit.rate, count);
    });
  }
  sums.write_sums(grad_weight);
}

// With `grad_y` the result is the input's gradient, and without it the output.
inline void silu(const Real* grad_y, const Real* x, Real* result, Index size) {
  for_vectors(size, [&](Index k, Index count) FCKAN_LAMBDA {
    SiLU::at(load(x + k, count), {}, [&](int, Vec value, Vec slope) FCKAN_LAMBDA {
      store(result + k, grad_y ? slope * load(grad_y + k, count) : value, count);
    });
  });
}

inline void products_forward(const Real* x, Real* y, Index rows, Index inputs, Index width) {
  const Index plain = 2 * width - inputs;
  for (Index row = 0; row < rows; ++row)
    for (Index k = 0; k < width; ++k, ++y) *y = k < plain ? *x++ : (x += 2, x[-2] * x[-1]);
}

inline void products_backward(const Real* grad_y, const Real* x, Real* grad_x, Index rows, Index inputs,
                              Index width) {
  const Index plain = 2 * width - inputs;
  for (Index row = 0; row < rows; ++row, grad_y += width, x += inputs, grad_x += inputs) {
    for (Index k = 0; k < plain; ++k) grad_x[k] = grad_y[k];
    for (Index k = plain, at = plain; k < width; ++k, at += 2)
      grad_x[at] = grad_y[k] * x[at + 1], grad_x[at + 1] = grad_y[k] * x[at];
  }
}

inline void linear_forward(const Real* x, const Real* weight, const Real* bias, Real* y, Index rows,
                           Index inputs, Index width) {
  fill({y, width}, bias, rows, width);
  multiply({x, inputs, 1}, {weight, width}, {y, width}, rows, width, inputs, Write::add);
}

inline void linear_backward(const Real* grad_y, const Real* x, const Real* weight, Real* grad_x,
                            Real* grad_weight, Index rows, Index inputs, Index width) {
  if (grad_weight)
    multiply({x, 1, inputs}, {grad_y, width}, {grad_weight, width}, inputs, width, rows, Write::assign);
  if (!grad_x) return;
  const Buffer<Real> transposed(width * padded(inputs));
  transpose<true>({weight, width}, {transposed, padded(inputs)}, inputs, width);
  multiply({grad_y, width, 1}, {transposed, padded(inputs)}, {grad_x, inputs}, rows, inputs, width,
           Write::assign);
}

}  // namespace fckan::FCKAN_ISA
