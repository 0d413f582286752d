// The contraction and the edge sum on dual numbers. An edge's curve is a Taylor sum of a few derivatives, so
// its weights are multiplied once for each order, and not once for each of a number's many parts.
#pragma once

#include "edge_tables.h"

namespace fckan::FCKAN_ISA {

template <class Edges, int Order>
class DualEdges {
  using Number = Dual<Order>;

 public:
  DualEdges(const DualStep<Order>& s, int bias)
      : s_(s),
        bias_(bias),
        edges_(s),
        at_once_(inputs_at_once(s.step)),
        stride_(table_stride(s.last, s.vectors)),
        spare_(s.edges ? 0 : at_once_ * s.step.width * stride_) {}

  void forward() {
    s_.start_from_bias(bias_);
    for_pieces({0, s_.step.input_width}, at_once_, 1, [&](Index first, Index count) {
      const Vec* table = tabulated({first, first + count}, {0, Order + 1});
      for (Index k = 0; k < count; ++k) add_curves(first + k, table + k * s_.step.width * stride_);
    });
  }

  void backward() {
    s_.bias_gradient(bias_);
    bool trains = false;
    for (int n = 0; n < bias_; ++n) trains |= s_.grads[n].data != nullptr;
    const bool passes_on = s_.grad_inputs[0].data, reads = passes_on || (trains && !Edges::kWeighted);
    const Index outputs = s_.step.width, apart = table_stride(Order, s_.vectors);
    const Buffer<Vec> moments(trains ? at_once_ * outputs * apart : 0);
    for_pieces({0, s_.step.input_width}, at_once_, 1, [&](Index first, Index count) {
      const Range inputs = {first, first + count};
      const Vec* table = reads ? tabulated(inputs, {1, Order + 2}) : nullptr;
      for (Index k = 0; k < count; ++k) {
        if (passes_on) add_input_gradient(first + k, table + k * outputs * stride_);
        if (trains) find_moments(first + k, moments + k * outputs * apart);
      }
      if (trains) edges_.train(inputs, table, moments, Order);
    });
  }

 private:
  const Vec* tabulated(Range inputs, Range orders) {
    Vec* const table = s_.edges ? s_.edges + inputs.begin * s_.step.width * stride_ : spare_;
    if (!s_.edges || !s_.ready) edges_.tabulate(inputs, s_.edges ? Range{0, s_.last + 1} : orders, table);
    return table;
  }

  FCKAN_INLINE static Vec weighted(Vec derivative, const Real* weights, Index output) {
    return Edges::kWeighted ? derivative : weights[output] * derivative;
  }

  const Real* weights(Index input) const {
    return Edges::kWeighted ? nullptr : s_.tensors[0] + input * s_.step.width;
  }

  void add_curves(Index input, const Vec* table) const {
    const Index outputs = s_.step.width, vectors = s_.vectors, stride = stride_;
    const Real* const weights = this->weights(input);
    const Lines<Order> y = s_.y;
    for (Index v = 0; v < vectors; ++v) {
      const Taylor<Order> x(s_.inputs[0][input][v]);
      const Vec* d = table + v;
      for (Index k = 0; k < outputs; ++k, d += stride) {
        Number sum = y[k][v];
        x.add(sum, [&](int n) FCKAN_LAMBDA { return weighted(d[n * vectors], weights, k); });
        y[k][v] = sum;
      }
    }
  }

  void add_input_gradient(Index input, const Vec* table) const {
    const Index outputs = s_.step.width, vectors = s_.vectors, stride = stride_;
    const Real* const weights = this->weights(input);
    const Lines<Order> grad_y = s_.grad_y;
    for (Index v = 0; v < vectors; ++v) {
      typename Taylor<Order>::Products products;
      const Vec* d = table + vectors + v;
      for (Index k = 0; k < outputs; ++k, d += stride)
        products.add([&](int n) FCKAN_LAMBDA { return weighted(d[n * vectors], weights, k); }, grad_y[k][v]);
      products.add_to(s_.grad_inputs[0][input][v], Taylor<Order>(s_.inputs[0][input][v]));
    }
  }

  void find_moments(Index input, Vec* moments) const {
    const Index outputs = s_.step.width, vectors = s_.vectors, apart = table_stride(Order, vectors);
    const Lines<Order> grad_y = s_.grad_y;
    for (Index v = 0; v < vectors; ++v) {
      const Taylor<Order> x(s_.inputs[0][input][v]);
      for (Index k = 0; k < outputs; ++k) {
        Vec found[Order + 1];
        x.moments(grad_y[k][v], found);
        for_orders(0, Order, [&](int n) FCKAN_LAMBDA { moments[k * apart + n * vectors + v] = found[n]; });
      }
    }
  }

  const DualStep<Order>& s_;
  const int bias_;  // the bias's index among the step's tensors; the edges' tensors come before it
  Edges edges_;
  const Index at_once_, stride_;
  const Buffer<Vec> spare_;
};

}  // namespace fckan::FCKAN_ISA
