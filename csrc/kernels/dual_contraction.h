// The contraction and the linear map on dual numbers. The weights are constants, so each part of a number
// takes the same matrix product.
#pragma once

#include "dual_step.h"
#include "narrow.h"

namespace fckan::FCKAN_ISA {

// The products of a step's weights with some lines of values.
template <int Order>
class DualProducts {
  using Number = Dual<Order>;

 public:
  static void forward(const DualStep<Order>& s, const Real* weight, Lines<Order> values, Index lines) {
    multiply_narrow({weight, 1, s.step.width}, values.columns(), s.y.columns(), s.step.width, s.columns(),
                    lines, Write::add);
  }

  static void backward(const DualStep<Order>& s, const Real* weight, Lines<Order> grad_values, Index lines,
                       Write how) {
    multiply_narrow({weight, s.step.width, 1}, s.grad_y.columns(), grad_values.columns(), lines, s.columns(),
                    s.step.width, how);
  }

  explicit DualProducts(const DualStep<Order>& s)
      : s_(s), buffer_(Order ? s.step.width * s.grad_y.stride : 0), reversed_(s.grad_y) {
    if (!Order || s.grads[0].row_stride || !(s.grads[0].data || s.grads[1].data)) return;
    reversed_.data = buffer_;
    s.each([&](Index k, Index v) FCKAN_LAMBDA {
      FCKAN_UNROLL
      for (int set = 0; set < Number::kParts; ++set)
        reversed_[k][v].parts[set] = s.grad_y[k][v].parts[Number::kParts - 1 - set];
    });
  }

  // For the weights that `values` meet, which start at line `first` of their tensor.
  void weight_gradient(const WeightGradient& grad, Index first, Lines<Order> values, Index lines) const {
    const Index outputs = s_.step.width;
    if (!grad.row_stride)
      return multiply_transposed(values.columns(), reversed_.columns(),
                                 Target{grad.data, outputs}.at(first, 0), lines, outputs, s_.columns(),
                                 Write::add);
    const Index at_once = ceil_div(16 * kLanes, outputs);
    const Buffer<Vec> shares(at_once * outputs + kLanes);
    for (Index v = 0; v < s_.vectors; ++v)
      for (Index start = 0; start < lines; start += at_once) {
        Vec* next = shares;
        for (Index line = start; line < least(lines, start + at_once); ++line) {
          const Number value = values[line][v];
          for (Index k = 0; k < outputs; ++k) *next++ = highest(value, s_.grad_y[k][v]);
        }
        grad.take((first + start) * outputs, next - shares, shares, {v, v + 1});
      }
  }

 private:
  const DualStep<Order>& s_;
  Buffer<Real> buffer_;
  Lines<Order>
      reversed_;  // the output's gradient with its parts reversed, which makes `highest` a dot product
};

template <int Order>
void dual_linear_forward(const DualStep<Order>& s) {
  s.start_from_bias(1);
  DualProducts<Order>::forward(s, s.tensors[0], s.inputs[0], s.step.input_width);
}

template <int Order>
void dual_linear_backward(const DualStep<Order>& s) {
  s.bias_gradient(1);
  if (s.grads[0].data) DualProducts<Order>(s).weight_gradient(s.grads[0], 0, s.inputs[0], s.step.input_width);
  if (s.grad_inputs[0].data)
    DualProducts<Order>::backward(s, s.tensors[0], s.grad_inputs[0], s.step.input_width, Write::add);
}

// Over both terms.
inline Index curves_per_input(const Step& step) {
  return (step.tensors[0] < 0 ? 0 : step.coefficients) + (step.tensors[1] >= 0);
}

template <int Order>
class DualContraction {
  using Number = Dual<Order>;

 public:
  explicit DualContraction(const DualStep<Order>& s)
      : s_(s),
        panel_lines_(most(s.step.coefficients, 32)),
        panel_(panel_lines_ * s.inputs[0].stride),
        values_{panel_, s.inputs[0].stride} {}

  void forward() const {
    s_.start_from_bias(2);
    for_each_piece([&](const Piece& piece) {
      evaluate(piece);
      DualProducts<Order>::forward(s_, weights(piece), values_, piece.lines());
    });
  }

  void backward() const {
    s_.bias_gradient(2);
    const DualProducts<Order> products(s_);
    for_each_piece([&](const Piece& piece) {
      if (const WeightGradient& grad = s_.grads[piece.term]; grad.data) {
        evaluate(piece);
        products.weight_gradient(grad, piece.first * piece.curves, values_, piece.lines());
      }
      if (!s_.grad_inputs[0].data) return;
      DualProducts<Order>::backward(s_, weights(piece), values_, piece.lines(), Write::assign);
      add_input_gradients(piece);
    });
  }

 private:
  // Some inputs of one term.
  struct Piece {
    int term, curves;
    Index first, inputs;
    Vec* derivatives;  // [order][input][curve][vector]

    Index lines() const { return inputs * curves; }
  };

  const Real* weights(const Piece& piece) const {
    return s_.tensors[piece.term] + piece.first * piece.curves * s_.step.width;
  }

  template <class Use>
  FCKAN_INLINE void for_each_piece(const Use& use) const {
    const Step& step = s_.step;
    const Index per_line = (s_.table.last + 1) * s_.vectors;
    const Buffer<Vec> spare(s_.table.data ? 0 : panel_lines_ * per_line);
    Vec* next = s_.table.data;
    for (int term = 0; term < 2; ++term) {
      const int curves = term ? 1 : step.coefficients;
      for_pieces({0, s_.tensors[term] ? step.input_width : 0}, panel_lines_ / curves, 1,
                 [&](Index first, Index inputs) {
                   const Piece piece = {term, curves, first, inputs, next ? next : spare};
                   if (next) next += piece.lines() * per_line;
                   if (!s_.table.ready) tabulate(piece);
                   use(piece);
                 });
    }
  }

  void tabulate(const Piece& piece) const {
    const Step& step = s_.step;
    const Index vectors = s_.vectors, rows = vectors * kLanes;
    const Buffer<Real> points(piece.inputs * rows);
    for (Index k = 0; k < piece.inputs; ++k)
      for (Index v = 0; v < vectors; ++v)
        store(points + k * rows + v * kLanes, primal(s_.inputs[0][piece.first + k][v]));
    const Expander basis =
        expander(piece.term ? Basis::base : Basis(step.function), piece.curves, step.order, step.uneven);
    Real* const table = reinterpret_cast<Real*>(piece.derivatives);
    for (int n = 0; n <= s_.table.last; n += 2)
      basis.expand({{points, rows},
                    rows,
                    piece.inputs,
                    piece.curves,
                    n,
                    Source{s_.tensors[3], basis.grid_columns}.at(piece.first, 0),
                    piece.curves,
                    table + n * piece.lines() * rows,
                    n < s_.table.last ? table + (n + 1) * piece.lines() * rows : nullptr,
                    nullptr});
  }

  void evaluate(const Piece& piece) const {
    const Index vectors = s_.vectors, stride = piece.lines() * vectors, curves = piece.curves;
    const Lines<Order> values = values_;
    for (Index k = 0; k < piece.inputs; ++k)
      for (Index v = 0; v < vectors; ++v) {
        const Number x = s_.inputs[0][piece.first + k][v];
        const Vec* derivatives = piece.derivatives + k * curves * vectors + v;
        for (Index line = k * curves; line < (k + 1) * curves; ++line, derivatives += vectors)
          values[line][v] = x.chain(derivatives, stride);
      }
  }

  // `values_` hold the gradients of the curves.
  void add_input_gradients(const Piece& piece) const {
    const Index vectors = s_.vectors, stride = piece.lines() * vectors, curves = piece.curves;
    const Lines<Order> grads = values_;
    for (Index k = 0; k < piece.inputs; ++k)
      for (Index v = 0; v < vectors; ++v) {
        const Number x = s_.inputs[0][piece.first + k][v];
        const Vec* slopes = piece.derivatives + stride + k * curves * vectors + v;
        Number sum = Vec{};
        for (Index line = k * curves; line < (k + 1) * curves; ++line, slopes += vectors)
          sum += x.chain(slopes, stride) * grads[line][v];
        s_.grad_inputs[0][piece.first + k][v] += sum;
      }
  }

  const DualStep<Order>& s_;
  const Index panel_lines_;
  const Buffer<Real> panel_;
  const Lines<Order> values_;
};

}  // namespace fckan::FCKAN_ISA
