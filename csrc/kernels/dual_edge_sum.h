// The edge sum on dual numbers.
#pragma once

#include "dual_step.h"
#include "wavelet_derivatives.h"

namespace fckan::FCKAN_ISA {

FCKAN_INLINE Real inverse_scale(Real scale, Real min_scale) {
  return 1 / (__builtin_fabs(scale) < min_scale ? (scale < 0 ? -min_scale : min_scale) : scale);
}

// The derivatives by `x`, from the 0th to the `last`, of the curves on one input's edges.
struct EdgeTable {
  const Vec* x;
  Index x_stride, vectors, outputs;
  const Real *scale, *translation;
  Real min_scale;
  int last;
  Vec* derivatives;  // [output][vector][order]
};

// With a `Last` of 0 it is the job's.
template <class Psi, int Last>
void tabulate_edges(const EdgeTable& shared) {
  const EdgeTable job = shared;
  const int last = Last ? Last : job.last;
  Vec* next = job.derivatives;
  for (Index k = 0; k < job.outputs; ++k) {
    const Real rate = inverse_scale(job.scale[k], job.min_scale), translation = job.translation[k];
    for (Index v = 0; v < job.vectors; ++v, next += last + 1) {
      const Vec offset = job.x[v * job.x_stride] - translation;
      if constexpr (Last == 1) {
        const Point psi = Psi::at(clamp(offset * (rate * Psi::kZoom), -Psi::kReach, Psi::kReach));
        next[0] = Psi::kHeight * psi.value, next[1] = (Psi::kHeight * Psi::kZoom * rate) * psi.slope;
      } else {
        constexpr Real kReach = Psi::kReach / Psi::kZoom;
        Vec found[kOrders];
        derivatives(Psi{}, clamp(offset * rate, -kReach, kReach), last, found);
        Real gain = 1;
        FCKAN_UNROLL
        for (int n = 0; n < kOrders; ++n, gain *= rate)
          if (n <= last) next[n] = found[n] * gain;
      }
    }
  }
}

inline void tabulate_edges(Wavelet wavelet, const EdgeTable& job) {
  with_wavelet(wavelet, [&](auto psi) {
    using Psi = decltype(psi);
    if (job.last > 3) return tabulate_edges<Psi, 0>(job);  // a Laplacian's orders have loops of their own
    with_constant<3>(job.last, [&](auto last) { tabulate_edges<Psi, last>(job); });
  });
}

template <int Order>
class DualEdgeSum {
  using Number = Dual<Order>;

 public:
  explicit DualEdgeSum(const DualStep<Order>& s)
      : s_(s), orders_(s.table.last + 1), piece_inputs_(ceil_div(4 * kLanes, s.step.width)) {}

  void forward() const {
    const Index outputs = s_.step.width, vectors = s_.vectors, orders = orders_;
    const Lines<Order> y = s_.y;
    s_.start_from_bias(3);
    for (Index input = 0; input < s_.step.input_width; ++input)
      with_table(input, [&](const Vec* table) {
        const Real* weights = s_.tensors[0] + input * outputs;
        for (Index v = 0; v < vectors; ++v) {
          const Number x = s_.inputs[0][input][v];
          for (Index k = 0; k < outputs; ++k)
            y[k][v] += splat(weights[k]) * x.chain(table + (k * vectors + v) * orders);
        }
      });
  }

  void backward() const {
    s_.bias_gradient(3);
    const bool trains = s_.grads[0].data || s_.grads[1].data || s_.grads[2].data;
    const Index outputs = s_.step.width, room = piece_inputs_ * outputs * s_.vectors + kLanes;
    const Buffer<Vec> shares(trains ? 3 * room : 0);
    for (Index first = 0; first < s_.step.input_width; first += piece_inputs_) {
      const Index inputs = least(piece_inputs_, s_.step.input_width - first), count = inputs * outputs;
      for (Index n = 0; n < inputs; ++n)
        with_table(first + n, [&](const Vec* table) {
          if (!trains) return differentiate<false>(first + n, table, {}, 0);
          differentiate<true>(first + n, table, {shares + n * outputs, count}, room);
        });
      for (int n = 0; n < 3 && trains; ++n)
        s_.grads[n].take(first * outputs, count, shares + n * room, {0, s_.vectors});
    }
  }

 private:
  template <class Use>
  FCKAN_INLINE void with_table(Index input, const Use& use) const {
    const Index outputs = s_.step.width, size = outputs * s_.vectors * orders_, edge = input * outputs;
    const Buffer<Vec> spare(s_.table.data ? 0 : size);
    Vec* const table = s_.table.data ? s_.table.data + input * size : spare;
    if (!s_.table.ready)
      tabulate_edges(Wavelet(s_.step.function),
                     {s_.inputs[0][input]->parts, Number::kParts, s_.vectors, outputs, s_.tensors[1] + edge,
                      s_.tensors[2] + edge, Real(s_.step.constant), s_.table.last, table});
    use(table);
  }

  // `shares` is `[vector][output]` for the weights. Those for the scales and the translations lie `room` on.
  template <bool Trains>
  void differentiate(Index input, const Vec* table, View<Vec> shares, Index room) const {
    constexpr Real kFar = 1e30;  // each slope is 0 long before, and an infinity would make that NaN
    const Index outputs = s_.step.width, vectors = s_.vectors, orders = orders_, edge = input * outputs;
    const Real *weights = s_.tensors[0] + edge, *scales = s_.tensors[1] + edge;
    const Real *translations = s_.tensors[2] + edge, min_scale = Real(s_.step.constant);
    const Lines<Order> grad_y = s_.grad_y;
    const Buffer<Real> rates(Trains ? outputs : 0);
    for (Index k = 0; Trains && k < outputs; ++k)
      rates[k] = __builtin_fabs(scales[k]) < min_scale ? 0 : 1 / scales[k];
    for (Index v = 0; v < vectors; ++v) {
      const Number x = s_.inputs[0][input][v];
      const Vec point = clamp(primal(x), -kFar, kFar);
      Number sum = Vec{};
      for (Index k = 0; k < outputs; ++k) {
        const Vec* derivatives = table + (k * vectors + v) * orders;
        const Number slope = (splat(weights[k]) * x.chain(derivatives + 1)) * grad_y[k][v];
        sum += slope;
        if constexpr (Trains) {
          Number offset = x;
          offset.parts[0] = point - translations[k];
          shares[v][k] = highest(x.chain(derivatives), grad_y[k][v]);
          shares[v][k + room] = -rates[k] * highest(slope, offset);
          shares[v][k + 2 * room] = -highest(slope);
        }
      }
      if (s_.grad_inputs[0].data) s_.grad_inputs[0][input][v] += sum;
    }
  }

  const DualStep<Order>& s_;
  const Index orders_, piece_inputs_;
};

}  // namespace fckan::FCKAN_ISA
