// The inner loops of the edge sum, which take one vector of edges over a block of rows. This is the only code
// of the edge sum that is compiled for each wavelet.
#pragma once

#include "wavelet_derivatives.h"

namespace fckan::FCKAN_ISA {

struct Edges {
  Vec weight, inverse_scale, translation;
};

// `x` holds `steps` scalars or, with `AlongRows`, `steps` vectors.
template <class Psi, bool AlongRows>
struct EdgeLoops {
  FCKAN_INLINE static Edges scaled(const Edges& edges) {
    return {Psi::kHeight * edges.weight, Psi::kZoom * edges.inverse_scale, edges.translation};
  }

  FCKAN_INLINE static Vec argument(const Edges& edges, const Real* x, Index step) {
    const Vec point = AlongRows ? load(x + step * kLanes) : splat(x[step]);
    return clamp((point - edges.translation) * edges.inverse_scale, -Psi::kReach, Psi::kReach);
  }

  static void forward(const Edges& shared, const Real* x, Vec* __restrict y, Index steps) {
    const Edges edges = scaled(shared);
#pragma GCC unroll 4
    for (Index step = 0; step < steps; ++step)
      y[step] += edges.weight * Psi::at(argument(edges, x, step)).value;
  }

  // `sums` are the gradients of the weight, the scale and the translation.
  static void backward(const Edges& shared, const Real* x, const Vec* grad_y, Vec* __restrict grad_x,
                       Vec* sums, Index steps) {
    const Edges edges = scaled(shared);
    const Vec rate = edges.weight * edges.inverse_scale;
    Vec by_value{}, by_stretch{}, by_slope{};
#pragma GCC unroll 4
    for (Index step = 0; step < steps; ++step) {
      const Vec u = argument(edges, x, step), grad = grad_y[step];
      const Point psi = Psi::at(u);
      const Vec grad_u = grad * psi.slope;
      by_value += grad * psi.value;
      by_stretch += grad_u * u;
      by_slope += grad_u;
      grad_x[step] += grad_u * rate;
    }
    sums[0] = Psi::kHeight * by_value, sums[1] = -rate * by_stretch * (1 / Psi::kZoom),
    sums[2] = -rate * by_slope;
  }
};

struct DerivedEdges : Edges {
  Vec gain;            // the power of `inverse_scale` from the chain rule
  const Real* factor;  // laid out as `x` is, or null
  MixedDerivative derivative;
};

// `EdgeLoops` for a derivative of the wavelet, with each point's value multiplied by its factor.
template <class Psi, bool AlongRows>
struct DerivedEdgeLoops {
  FCKAN_INLINE static Vec fetch(const Real* line, Index step) {
    return AlongRows ? load(line + step * kLanes) : splat(line[step]);
  }

  FCKAN_INLINE static Vec argument(const Edges& edges, const Real* x, Index step) {
    constexpr Real kReach = Psi::kReach / Psi::kZoom;
    return clamp((fetch(x, step) - edges.translation) * edges.inverse_scale, -kReach, kReach);
  }

  static void forward(const DerivedEdges& shared, const Real* x, Vec* __restrict y, Index steps) {
    const DerivedEdges edges = shared;
    const Vec weight = edges.weight * edges.gain;
    edges.derivative.with_order([&](auto order) FCKAN_LAMBDA {
      for (Index step = 0; step < steps; ++step) {
        const Vec value = edges.derivative.at<Psi, false, order>(argument(edges, x, step)).value;
        y[step] += weight * (edges.factor ? value * fetch(edges.factor, step) : value);
      }
    });
  }

  static void backward(const DerivedEdges& shared, const Real* x, const Vec* grad_y, Vec* __restrict grad_x,
                       Vec* sums, Index steps) {
    const DerivedEdges edges = shared;
    const Vec rate = edges.weight * edges.gain * edges.inverse_scale;
    Vec by_value{}, by_stretch{}, by_slope{};
    edges.derivative.with_order([&](auto order) FCKAN_LAMBDA {
      for (Index step = 0; step < steps; ++step) {
        const Vec u = argument(edges, x, step);
        const Point phi = edges.derivative.at<Psi, true, order>(u);
        grad_x[step] += grad_y[step] * phi.slope * rate;
        const Vec grad = edges.factor ? grad_y[step] * fetch(edges.factor, step) : grad_y[step];
        const Vec grad_u = grad * phi.slope;
        by_value += grad * phi.value;
        by_stretch += grad_u * u;
        by_slope += grad_u;
      }
    });
    sums[0] = edges.gain * by_value;
    sums[1] = -rate * (by_stretch + Real(edges.derivative.n + edges.derivative.m) * by_value);
    sums[2] = -rate * by_slope;
  }
};

}  // namespace fckan::FCKAN_ISA
