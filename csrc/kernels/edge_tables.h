// Tables of each edge's curve and its derivatives, for a block of rows. They are all that dual_edges.h needs
// to know of a contraction or an edge sum.
#pragma once

#include "dual_step.h"
#include "narrow.h"
#include "wavelet_derivatives.h"

namespace fckan::FCKAN_ISA {

// A table is `[edge][order][vector]`, with the orders from 0 to `last` and one vector to spare, so that the
// edges fall in different cache sets. A table of a basis is the same, with curves in place of edges.
constexpr Index table_stride(int last, Index vectors) { return (last + 1) * vectors + 1; }

// How many curves each input of a contraction has, counting the base term as one.
inline Index curves_per_input(const Step& step) {
  return (step.tensors[0] < 0 ? 0 : step.coefficients) + (step.tensors[1] >= 0);
}

// How many inputs are tabulated together: enough that a narrow step's edges fill two vectors.
inline Index inputs_at_once(const Step& step) {
  return least(step.input_width, ceil_div(2 * kLanes, step.width));
}

inline Target as_scalars(Vec* table, Index stride) {
  return {reinterpret_cast<Real*>(table), stride * kLanes};
}

// Both classes below work on a range of `inputs` at a time. Their `train` takes `moments`, the gradient for
// each entry of a table of the orders up to `order`. A weight's gradient is the sum of the moments times the
// entries' derivatives by that weight.

class BasisEdges {
 public:
  static constexpr bool kWeighted = true;  // whether the table includes the weights

  explicit BasisEdges(const BlockStep& s)
      : s_(s),
        curves_(curves_per_input(s.step)),
        stride_(table_stride(s.last, s.vectors)),
        spare_(s.bases ? 0 : inputs_at_once(s.step) * curves_ * stride_) {}

  // Copy each input's weights for the basis and for the base term next to each other, into `joined`.
  static void join_weights(const Step& step, const Real* weight, const Real* base_weight, Real* joined) {
    const Index own = weight ? step.coefficients * step.width : 0, both = curves_per_input(step) * step.width;
    if (weight) copy({weight, own}, {joined, both}, step.input_width, own, Write::assign);
    if (base_weight)
      copy({base_weight, step.width}, {joined + own, both}, step.input_width, step.width, Write::assign);
  }

  // Fill at least these `orders` of `table`.
  void tabulate(Range inputs, Range orders, Vec* table) {
    const Index outputs = s_.step.width, first = orders.begin * s_.vectors * kLanes;
    const Source bases = as_scalars(expanded(inputs), stride_);
    for (Index k = 0; k < inputs.size(); ++k)
      multiply_narrow<Write::assign>({s_.joined + (inputs.begin + k) * curves_ * outputs, 1, outputs},
                                     bases.at(k * curves_, first),
                                     as_scalars(table, stride_).at(k * outputs, first), outputs,
                                     orders.size() * s_.vectors * kLanes, curves_);
  }

  void train(Range inputs, const Vec*, Vec* moments, int order) {
    const Index outputs = s_.step.width, rows = s_.vectors * kLanes;
    const bool per_row = s_.grads[0].row_stride || s_.grads[1].row_stride;
    const Buffer<Real> buffer(per_row ? (order + 1) * rows * padded(outputs) : 0);
    const Target by_row = {buffer, padded(outputs)};
    const Source all_bases = as_scalars(expanded(inputs), stride_);
    for (Index input = inputs.begin, k = 0; input < inputs.end; ++input, ++k) {
      const Source own = as_scalars(moments, table_stride(order, s_.vectors)).at(k * outputs, 0);
      // Without directions, all inputs have the same moments.
      if (per_row && (order || !k)) transpose<true>(own, by_row, outputs, (order + 1) * rows);
      for (int term = 0; term < 2; ++term) {
        const WeightGradient& grad = s_.grads[term];
        if (!grad.data) continue;
        const Index curves = term ? 1 : s_.step.coefficients, start = input * curves * outputs;
        const Source bases = all_bases.at(k * curves_ + (term ? curves_ - 1 : 0), 0);
        if (!per_row)
          multiply_transposed(bases, own, {grad.data + start, outputs}, curves, outputs, (order + 1) * rows,
                              Write::add);
        for (Index row = 0; per_row && row < grad.rows; ++row)
          multiply_shallow({bases.data + row, bases.stride, rows}, {by_row[row], rows * by_row.stride},
                           grad.data + row * grad.row_stride + start, grad.row_stride - start, curves,
                           outputs, order + 1);
      }
    }
  }

 private:
  Vec* expanded(Range inputs) {
    Vec* const table = s_.bases ? s_.bases + inputs.begin * curves_ * stride_ : spare_;
    if ((s_.bases && s_.ready) || std::exchange(latest_, inputs.begin) == inputs.begin) return table;
    const Step& step = s_.step;
    const Buffer<Vec> points(inputs.size() * stride_);
    for (Index k = 0; k < inputs.size(); ++k)
      for (Index v = 0; v < s_.vectors; ++v) points[k * stride_ + v] = s_.point(inputs.begin + k, v);
    for (int term = 0; term < 2; ++term) {
      if (!s_.tensors[term]) continue;
      const int curves = term ? 1 : step.coefficients;
      const Expander basis =
          expander(term ? step.base : Basis(step.function), curves, step.order, step.uneven);
      basis.expand({as_scalars(points, stride_), s_.vectors * kLanes, inputs.size(), curves, 0,
                    Source{s_.tensors[3], basis.grid_columns}.at(inputs.begin, 0), int(curves_),
                    as_scalars(table, stride_)[term ? curves_ - 1 : 0], nullptr, nullptr, s_.last,
                    s_.vectors * kLanes});
    }
    return table;
  }

  const BlockStep& s_;
  const Index curves_, stride_;
  const Buffer<Vec> spare_;
  Index latest_ = -1;  // the first of the inputs that were last expanded
};

class WaveletEdges {
 public:
  static constexpr bool kWeighted = false;

  explicit WaveletEdges(const BlockStep& s) : s_(s) {}

  void tabulate(Range inputs, Range orders, Vec* table) const {
    const int last = int(most(1, orders.end - 1));
    with_wavelet(Wavelet(s_.step.function), [&](auto psi) {
      using Psi = decltype(psi);
      // Orders up to 3, which a Laplacian needs, have loops with the order as a constant.
      if (last > 3) return tabulate<Psi, 0>(s_, inputs, last, table);
      with_constant<3>(last, [&](auto fixed) { tabulate<Psi, fixed>(s_, inputs, last, table); });
    });
  }

  // Moving a curve to the right is moving its input to the left, and stretching it is moving each input by
  // its distance from the centre. The n-th derivative of `distance · ψ'` is `distance · ψ⁽ⁿ⁺¹⁾ + n · ψ⁽ⁿ⁾`.
  void train(Range inputs, const Vec* table, const Vec* moments, int order) const {
    constexpr Real kFar = 1e30;  // inputs are clamped to this, since infinity times a slope of 0 is NaN
    const Index outputs = s_.step.width, vectors = s_.vectors, count = inputs.size() * outputs;
    const Index first = inputs.begin * outputs, room = vectors * count + kLanes;
    const Index stride = table_stride(s_.last, vectors), apart = table_stride(order, vectors);
    const Buffer<Vec> shares(3 * room), points(vectors);
    with_constant<kMaxDerivative + 1>(order + 1, [&](auto orders) {
      for (Index input = inputs.begin, edge = 0; input < inputs.end; ++input) {
        for (Index v = 0; v < vectors; ++v) points[v] = clamp(s_.point(input, v), -kFar, kFar);
        for (const Index end = edge + outputs; edge < end; ++edge) {
          const Real weight = s_.tensors[0][first + edge], scale = s_.tensors[1][first + edge];
          const Real rate = __builtin_fabs(scale) < Real(s_.step.constant) ? 0 : -weight / scale;
          const Real translation = s_.tensors[2][first + edge];
          const Vec *d = table + edge * stride, *moment = moments + edge * apart;
          for (Index v = 0; v < vectors; ++v) {
            Vec by_value = d[v] * moment[v], by_slope = d[vectors + v] * moment[v], by_order{};
            for_orders(1, orders - 1, [&](int n) FCKAN_LAMBDA {
              const Vec term = d[n * vectors + v] * moment[n * vectors + v];
              by_value += term, by_order += Real(n) * term;
              by_slope += d[(n + 1) * vectors + v] * moment[n * vectors + v];
            });
            Vec* const share = shares + v * count + edge;
            share[0] = by_value, share[2 * room] = -weight * by_slope;
            share[room] = rate * ((points[v] - translation) * by_slope + by_order);
          }
        }
      }
    });
    for (int n = 0; n < 3; ++n) s_.grads[n].take(first, count, shares + n * room);
  }

 private:
  template <class Psi, int Last>
  static void tabulate(const BlockStep& s, Range inputs, int any_last, Vec* table) {
    const int last = Last ? Last : any_last;
    const Index outputs = s.step.width, vectors = s.vectors, stride = table_stride(s.last, vectors);
    const Real min_scale = Real(s.step.constant);
    const Buffer<Vec> points(vectors);
    for (Index input = inputs.begin; input < inputs.end; ++input) {
      for (Index v = 0; v < vectors; ++v) points[v] = s.point(input, v);
      for (Index edge = input * outputs; edge < (input + 1) * outputs; ++edge, table += stride) {
        const Real scale = s.tensors[1][edge], translation = s.tensors[2][edge];
        const Real rate =
            1 / (__builtin_fabs(scale) < min_scale ? (scale < 0 ? -min_scale : min_scale) : scale);
        for (Index v = 0; v < vectors; ++v) {
          Vec d[kOrders];
          if constexpr (Last == 1) {
            const Real zoom = rate * Psi::kZoom;
            const Point psi = Psi::at(clamp((points[v] - translation) * zoom, -Psi::kReach, Psi::kReach));
            d[0] = Psi::kHeight * psi.value, d[1] = (Psi::kHeight * Psi::kZoom) * psi.slope;
          } else {
            constexpr Real kReach = Psi::kReach / Psi::kZoom;
            derivatives(Psi{}, clamp((points[v] - translation) * rate, -kReach, kReach), last, d);
          }
          for_orders(0, last, [&](int n) FCKAN_LAMBDA { table[n * vectors + v] = power(rate, n) * d[n]; });
        }
      }
    }
  }

  const BlockStep& s_;
};

}  // namespace fckan::FCKAN_ISA
