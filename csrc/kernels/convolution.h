// One part of a convolution, in the words of backends/window.py. A block of points is gathered into rows, a
// layer's own kernel runs on them while they are in the cache, and its outputs are added to their positions.
#pragma once

#include <array>
#include <cstdlib>

#include "contraction.h"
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

inline void run_layer(const Contraction<Real>& p) { p.grad_y ? contraction_backward(p) : contraction_forward(p); }
inline void run_layer(const EdgeSum<Real>& p) { p.grad_y ? edge_sum_backward(p) : edge_sum_forward(p); }

// Write `Width` elements of each row, and the rest in narrower pieces. A masked store would do for those,
// but the next row's load then waits for it.
template <Write How, int Width = kLanes>
FCKAN_INLINE void write_strip(Source from, Target to, Index rows, Index columns) {
  typedef Real Piece __attribute__((vector_size(Width * sizeof(Real)), aligned(sizeof(Real))));
  const Index whole = columns / Width * Width;
  for (Index column = 0; column < whole; column += Width)
    for (Index row = 0; row < rows; ++row) {
      const Piece value = *reinterpret_cast<const Piece*>(from[row] + column);
      Piece& place = *reinterpret_cast<Piece*>(to[row] + column);
      place = How == Write::add ? place + value : value;
    }
  if constexpr (Width > 1)
    if (whole < columns)
      write_strip<How, Width / 2>(from.at(0, whole), to.at(0, whole), rows, columns - whole);
}

// The `k` in `[0, count)` for which `first + k · step` lies in `[0, size)`.
inline Range within(Index first, Index step, Index size, Index count) {
  const auto steps_to = [&](Index edge) {
    return edge <= first ? 0 : least(count, step == 1 ? edge - first : ceil_div(edge - first, step));
  };
  return {steps_to(0), steps_to(size)};
}

// Points that follow one another along the last axis. Points that read nothing but padding are blank. They
// all share row 0, which is zeros.
struct Strip {
  Index image, point[3], count, row;
  bool blank() const { return !row; }
};

// The geometry of a part, and the moves between an image and a block's rows.
struct Points {
  const Convolution& c;
  Index extent[3], reads = 1, shifts = 1, plane = 1, positions = 1, count;
  Range live[3];    // the points that are not blank
  Index reach = 1;  // two points that are this far apart touch neither the same pixel nor the same position
  bool masked = false;  // whether a point that is not blank reads padding that has to be skipped

  explicit Points(const Convolution& convolution) : c(convolution), count(1) {
    for (int k = 2; k >= 0; --k) {
      const ConvolutionAxis& a = c.axes[k];
      const Index lead = (a.shifts - 1) * a.lag, span = (a.reads - 1) * a.dilation;
      extent[k] = a.positions + lead;
      live[k] = within(a.first + span, a.stride, a.pixels + span, extent[k]);
      const Index last = a.first + span + (live[k].end - 1) * a.stride;
      masked |= c.skip && (a.first + live[k].begin * a.stride < 0 || last >= a.pixels);
      reach += count * least(extent[k] - 1, most(lead, span / a.stride));
      reads *= a.reads, shifts *= a.shifts, plane *= a.pixels, positions *= a.positions, count *= extent[k];
    }
    count *= c.images;
  }

  // Call `body(strips, count, rows)` on blocks of at most `limit` rows that cover the points in `range`.
  template <class Body>
  void for_blocks(Range range, Index limit, const Body& body) const {
    const Buffer<Strip> strips(limit);
    Index used = 0, rows = 1;
    for (Index at = range.begin; at < range.end;) {
      const Index line = at / extent[2], x = at % extent[2], y = line % extent[1], slice = line / extent[1];
      const Index z = slice % extent[0];
      const bool on_image = z >= live[0].begin && z < live[0].end && y >= live[1].begin && y < live[1].end;
      const bool blank = !on_image || x < live[2].begin || x >= live[2].end;
      const Index end = !blank ? live[2].end : on_image && x < live[2].begin ? live[2].begin : extent[2];
      const Index size = least(least(end - x, range.end - at), blank ? end : limit - rows);
      if (!blank || !c.skip) strips[used++] = {slice / extent[0], {z, y, x}, size, blank ? 0 : rows};
      at += size, rows += blank ? 0 : size;
      if (used && (used == limit || rows == limit || at == range.end)) body(strips, used, rows), used = 0, rows = 1;
    }
  }

  // Call `body(read, points, pixel)` for each read of a strip, with the points whose pixel is in the image
  // and the index of the first one's, in the first channel.
  template <class Body>
  FCKAN_INLINE void for_reads(const Strip& strip, const Body& body) const {
    const auto& [a, b, last] = c.axes;
    for (Index i = 0, read = 0; i < a.reads; ++i)
      for (Index j = 0; j < b.reads; ++j)
        for (Index k = 0; k < last.reads; ++k, ++read) {
          const Index z = a.first + strip.point[0] * a.stride + i * a.dilation,
                      y = b.first + strip.point[1] * b.stride + j * b.dilation,
                      x = last.first + strip.point[2] * last.stride + k * last.dilation;
          const Range points = within(x, last.stride, last.pixels, strip.count);
          if (z < 0 || z >= a.pixels || y < 0 || y >= b.pixels || !points.size()) continue;
          body(read, points,
               strip.image * c.image_stride + (z * b.pixels + y) * last.pixels + x + points.begin * last.stride);
        }
  }

  // Call `body(shift, points, position)` for each shift of a strip, with the points whose position is in the
  // result, which may be none, and the index of the first one's.
  template <class Body>
  FCKAN_INLINE void for_shifts(const Strip& strip, const Body& body) const {
    const auto& [a, b, last] = c.axes;
    for (Index i = 0, shift = 0; i < a.shifts; ++i)
      for (Index j = 0; j < b.shifts; ++j)
        for (Index k = 0; k < last.shifts; ++k, ++shift) {
          const Index z = strip.point[0] - i * a.lag, y = strip.point[1] - j * b.lag, x = strip.point[2] - k * last.lag;
          const bool lands = z >= 0 && z < a.positions && y >= 0 && y < b.positions;
          const Range points = lands ? within(x, 1, last.positions, strip.count) : Range{0, 0};
          body(shift, points, strip.image * positions + (z * b.positions + y) * last.positions + x + points.begin);
        }
  }

  // Copy a strip's pixels to its rows or, `Back`, add those to the pixels.
  template <bool Back, class Pixel, class Cell>
  void move_pixels(const Strip& strip, Pixel* image, View<Cell> rows) const {
    const Index step = c.axes[2].stride;
    for_reads(strip, [&](Index read, Range points, Index first) FCKAN_LAMBDA {
      const View<Cell> cells = rows.at(strip.row + points.begin, read);
      if (reads == 1 && step == 1 && c.channels > 4 && points.size() > 4) {
        if constexpr (Back)
          transpose<false>(cells, {image + first, plane}, points.size(), c.channels, Write::add);
        else
          transpose<false>({image + first, plane}, cells, c.channels, points.size());
        return;
      }
      for (Index channel = 0; channel < c.channels; ++channel)
        for (Index k = 0; k < points.size(); ++k) {
          Pixel& pixel = image[first + channel * plane + k * step];
          if constexpr (Back)
            pixel += cells[k][channel * reads];
          else
            cells[k][channel * reads] = pixel;
        }
    });
  }

  void mark_inside(const Strip& strip, Target factor) const {
    for_reads(strip, [&](Index read, Range points, Index) {
      for (Index k = points.begin; k < points.end; ++k)
        for (Index channel = 0; channel < c.channels; ++channel) factor[strip.row + k][channel * reads + read] = 1;
    });
  }

  void add_outputs(const Strip& strip, Source rows, Target y) const {
    const Source own = {rows[strip.row], strip.blank() ? 0 : rows.stride};
    for_shifts(strip, [&](Index shift, Range points, Index position) FCKAN_LAMBDA {
      if (points.size())
        write_strip<Write::add>(own.at(points.begin, shift * y.stride), y.at(position, 0), points.size(), y.stride);
    });
  }

  // The backward pass of `add_outputs`. It sets the strip's rows, or adds to the blank one.
  void gather_gradients(const Strip& strip, Source grad_y, Target rows) const {
    const Index width = grad_y.stride;
    for_shifts(strip, [&](Index shift, Range points, Index position) FCKAN_LAMBDA {
      const Target own = rows.at(strip.row, shift * width);
      if (strip.blank()) {
        if (points.size()) write_strip<Write::add>(grad_y.at(position, 0), {own.data, 0}, points.size(), width);
        return;
      }
      if (points.size()) write_strip<Write::assign>(grad_y.at(position, 0), own.at(points.begin, 0), points.size(), width);
      for (const Range gap : {Range{0, points.begin}, Range{points.end, strip.count}})
        for (Index k = gap.begin; k < gap.end; ++k)
          for_vectors(width, [&](Index at, Index size) FCKAN_LAMBDA { store(own[k] + at, Vec{}, size); });
    });
  }
};

// A block's inputs and outputs take about this many bytes, so that they stay in the second-level cache.
inline Index knob(const char* n, Index d) { const char* v = getenv(n); return v ? atol(v) : d; }
#define kBlockBytes knob("KB", 256 << 10)

// Add the points in `range` to the results of `whole`. `sums` has the weights' gradients so far, if `started`.
template <class Layer>
void convolve_points(const Points& points, const Layer& whole, Range range, Real* const* sums, bool started) {
  Layer p = whole;
  const auto gradients = weight_gradients(p);
  const Index width = p.inputs + p.outputs, channels = p.outputs / points.shifts;
  Index size = 0;
  for (const Gradient& each : gradients) size += *each.data ? padded(each.size) : 0;
  // Each block reads all the weights and writes all their gradients, so a wide layer needs more rows.
  const Index wanted = most(kBlockBytes / Index(sizeof(Real)) / width, least(1024, most(knob("KMIN",128), knob("KIN", 4) * p.inputs)));
  const Index limit = least(least(2048, wanted / 64 * 64), range.size() + 1);
  const Buffer<Real> x(limit * p.inputs), factor(points.masked ? limit * p.inputs : 0), z(limit * p.outputs),
      grad_x(whole.grad_x ? limit * p.inputs : 0), partial(size);
  points.for_blocks(range, limit, [&](const Strip* strips, Index count, Index rows) {
    const auto for_live = [&](const auto& body) {
      for (Index k = 0; k < count; ++k)
        if (!strips[k].blank()) body(strips[k]);
    };
    fill({x, p.inputs}, nullptr, points.reads == 1 ? 1 : rows, p.inputs);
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
      for (Index k = 0; k < count; ++k) points.add_outputs(strips[k], {z, p.outputs}, {whole.y, channels});
      return;
    }
    fill({z, p.outputs}, nullptr, 1, p.outputs);
    for (Index k = 0; k < count; ++k) points.gather_gradients(strips[k], {whole.grad_y, channels}, {z, p.outputs});
    p.grad_y = z, p.grad_x = whole.grad_x ? static_cast<Real*>(grad_x) : nullptr;
    Index at = 0;
    for (std::size_t k = 0; k < gradients.size(); ++k)
      if (sums[k]) *gradients[k].data = started ? partial + at : sums[k], at += padded(gradients[k].size);
    run_layer(p);
    for (std::size_t k = 0; k < gradients.size(); ++k)
      if (sums[k] && started) copy({*gradients[k].data, 0}, {sums[k], 0}, 1, gradients[k].size, Write::add);
    started = true;
    if (whole.grad_x)
      for_live([&](const Strip& strip) { points.move_pixels<true>(strip, whole.grad_x, Source{grad_x, p.inputs}); });
  });
  for (std::size_t k = 0; k < gradients.size(); ++k)
    if (sums[k] && !started) fill({sums[k], 0}, nullptr, 1, gradients[k].size);
}

// Neighbouring points add to the same positions and pixels. So each thread has two shares of the points, and
// no thread begins its second until all have ended their first: shares that run together are never neighbours.
template <class Layer>
void convolve(const Convolution& convolution, const Layer& whole) {
  const Points points(convolution);
  Layer layer = whole;
  const auto gradients = weight_gradients(layer);
  const int useful = useful_threads(whole.threads, 0.25 * points.count * whole.inputs * most(whole.outputs, 32));
  // A thread's own copy of a wide layer's gradients costs more than a short share is worth. The layer's
  // kernel then shares out each block among the threads instead.
  const Index least_share = most(points.reach, least(512, 2 * whole.inputs));
  const int parts = points.count >= 2 * useful * least_share ? useful : 1;
  const auto sum = [&](std::size_t k) {
    return k < gradients.size() ? PartialSums(*gradients[k].data, gradients[k].size, parts) : PartialSums(nullptr, 0, 1);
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
