// One part of a convolution, in the words of backends/window.py. A block of points is gathered into rows, a
// layer's own kernel runs on them while they are in the cache, and its outputs are added to their positions.
#pragma once

#include <array>

#include "contraction.h"
#include "convolution_points.h"
#include "edge_sum.h"

namespace fckan::FCKAN_ISA {

// What the convolution needs to know of each kind of layer.
struct Gradient {
  Real** data;
  Index size;
};

inline std::array<Gradient, 2> weight_gradients(Contraction<Real>& p) {
  const Index edges = p.inputs * p.outputs;
  return {{{&p.grad_weight, edges * p.coefficients}, {&p.grad_base_weight, edges}}};
}

inline std::array<Gradient, 3> weight_gradients(EdgeSum<Real>& p) {
  const Index edges = p.inputs * p.outputs;
  return {{{&p.grad_weight, edges}, {&p.grad_scale, edges}, {&p.grad_translation, edges}}};
}

inline void run_layer(const Contraction<Real>& p) {
  p.grad_y ? contraction_backward(p) : contraction_forward(p);
}
inline void run_layer(const EdgeSum<Real>& p) { p.grad_y ? edge_sum_backward(p) : edge_sum_forward(p); }

// A block's inputs and outputs take about this many bytes, so that they stay in the second-level cache.
constexpr Index kBlockBytes = 512 << 10;

// Add the points in `range` to the results of `whole`. `sums` has the weights' gradients so far, if
// `started`.
template <class Layer>
void convolve_points(const Points& points, const Layer& whole, Range range, Real* const* sums, bool started) {
  Layer p = whole;
  const auto gradients = weight_gradients(p);
  const Index width = p.inputs + p.outputs, channels = p.outputs / points.shifts;
  Index size = 0;
  for (const Gradient& each : gradients) size += *each.data ? padded(each.size) : 0;
  // Each block reads all the weights and writes all their gradients, so a wide layer needs more rows.
  const Index wanted = most(kBlockBytes / Index(sizeof(Real)) / width, least(1024, most(256, 4 * p.inputs)));
  const Index limit = least(least(2048, wanted / 64 * 64), range.size() + 1);
  const Buffer<Real> x(limit * p.inputs), factor(points.masked ? limit * p.inputs : 0), z(limit * p.outputs),
      grad_x(whole.grad_x ? limit * p.inputs : 0), partial(size);
  const Index margin = points.margin(), pitch = padded(limit + 2 * margin) + kLanes;
  const Buffer<Real> transposed(points.by_lines ? p.outputs * pitch : 0);
  const Target lines =
      Target{points.by_lines ? static_cast<Real*>(transposed) : nullptr, pitch}.at(0, margin);
  points.for_blocks(range, limit, [&](const Strip* strips, Index count, Index rows) {
    const auto for_live = [&](const auto& body) {
      for (Index k = 0; k < count; ++k)
        if (!strips[k].blank()) body(strips[k]);
    };
    const auto for_rest = [&](const auto& body) {  // the strips that do not go through `lines`
      for (Index k = 0; k < count; ++k)
        if (strips[k].blank() || !points.by_lines) body(strips[k]);
    };
    fill({x, p.inputs}, nullptr, points.reads == 1 && !points.by_lines ? 1 : rows, p.inputs);
    for_live([&](const Strip& strip) { points.move_pixels<false>(strip, whole.x, Target{x, p.inputs}); });
    if (points.masked) {
      fill({factor, p.inputs}, nullptr, rows, p.inputs);
      for_live([&](const Strip& strip) { points.mark_inside(strip, {factor, p.inputs}); });
      p.factor = factor;
    }
    p.rows = rows, p.x = x;
    if (!whole.grad_y) {
      p.y = z;
      run_layer(p);
      if (points.by_lines) {
        transpose<false>({z, p.outputs}, lines, rows, p.outputs);
        fill(lines.at(0, -margin), nullptr, p.outputs, margin + 1);
        fill(lines.at(0, rows), nullptr, p.outputs, margin);
        for_live([&](const Strip& strip) { points.add_lines(strip, lines, whole.y); });
      }
      for_rest([&](const Strip& strip) { points.add_outputs(strip, {z, p.outputs}, {whole.y, channels}); });
      return;
    }
    if (points.by_lines) {
      fill(lines, nullptr, p.outputs, rows);
      for_live([&](const Strip& strip) { points.gather_lines(strip, whole.grad_y, lines); });
      transpose<false>(lines, {z, p.outputs}, p.outputs, rows);
    }
    fill({z, p.outputs}, nullptr, 1, p.outputs);
    for_rest([&](const Strip& strip) {
      points.gather_gradients(strip, {whole.grad_y, channels}, {z, p.outputs});
    });
    p.grad_y = z, p.grad_x = whole.grad_x ? static_cast<Real*>(grad_x) : nullptr;
    Index at = 0;
    for (std::size_t k = 0; k < gradients.size(); ++k)
      if (sums[k]) *gradients[k].data = started ? partial + at : sums[k], at += padded(gradients[k].size);
    run_layer(p);
    for (std::size_t k = 0; k < gradients.size(); ++k)
      if (sums[k] && started) copy({*gradients[k].data, 0}, {sums[k], 0}, 1, gradients[k].size, Write::add);
    started = true;
    if (whole.grad_x)
      for_live([&](const Strip& strip) {
        points.move_pixels<true>(strip, whole.grad_x, Source{grad_x, p.inputs});
      });
  });
  for (std::size_t k = 0; k < gradients.size(); ++k)
    if (sums[k] && !started) fill({sums[k], 0}, nullptr, 1, gradients[k].size);
}

// Neighbouring points add to the same positions and pixels. So each thread has two shares of the points, and
// no thread begins its second until all have ended their first: shares that run together are never
// neighbours.
template <class Layer>
void convolve(const Convolution& convolution, const Layer& whole) {
  const Points points(convolution, whole.outputs);
  Layer layer = whole;
  const auto gradients = weight_gradients(layer);
  const int useful =
      useful_threads(whole.threads, 0.25 * points.count * whole.inputs * most(whole.outputs, 32));
  // A thread's own copy of a wide layer's gradients costs more than a short share is worth. The layer's
  // kernel then shares out each block among the threads instead.
  const Index least_share = most(points.reach, least(512, 2 * whole.inputs));
  const int parts = points.count >= 2 * useful * least_share ? useful : 1;
  const auto sum = [&](std::size_t k) {
    return k < gradients.size() ? PartialSums(*gradients[k].data, gradients[k].size, parts)
                                : PartialSums(nullptr, 0, 1);
  };
  const PartialSums sums[] = {sum(0), sum(1), sum(2)};
  if (parts > 1) layer.threads = 1;
  const auto run = [&](int part, int phase) {
    Real* const own[] = {sums[0][part], sums[1][part], sums[2][part]};
    const Range range = parts > 1 ? share(points.count, 2 * part + phase, 2 * parts) : Range{0, points.count};
    convolve_points(points, layer, range, own, phase);
  };
  parallel(parts, whole.threads, [&](int part) { run(part, 0); }, true, [&](int part) { run(part, 1); });
  if (parts == 1 || !(sums[0][0] || sums[1][0])) return;
  const auto add_up = [&](int part) {
    for (const PartialSums& each : sums) each.add_up(part, parts);
  };
  run_tasks(parts, useful_threads(parts, 4.0 * whole.inputs * whole.outputs), task(add_up), {});
}

}  // namespace fckan::FCKAN_ISA
