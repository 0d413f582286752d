// The points of one part of a convolution, in the words of backends/window.py, and the moves between an image
// and the rows of a block of them.
#pragma once

#include "split.h"

namespace fckan::FCKAN_ISA {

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

struct Points {
  const Convolution& c;
  Index extent[3], reads = 1, shifts = 1, plane = 1, positions = 1, count;
  Range live[3];    // the points that are not blank
  Index reach = 1;  // two points that are this far apart touch neither the same pixel nor the same position
  bool masked = false;  // whether a point that is not blank reads padding that has to be skipped
  // Whether there is one output channel, as in a depthwise convolution. Vectors then run along the positions.
  // For that, a block's outputs are transposed into a line for each shift, and only whole lines are blank.
  const bool by_lines;

  Points(const Convolution& convolution, Index outputs)
      : c(convolution),
        count(1),
        by_lines(outputs == c.axes[0].shifts * c.axes[1].shifts * c.axes[2].shifts) {
    for (int k = 2; k >= 0; --k) {
      const ConvolutionAxis& a = c.axes[k];
      const Index lead = (a.shifts - 1) * a.lag, span = (a.reads - 1) * a.dilation;
      extent[k] = a.positions + lead;
      live[k] = by_lines && k == 2 ? Range{0, extent[k]}
                                   : within(a.first + span, a.stride, a.pixels + span, extent[k]);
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
      if (used && (used == limit || rows == limit || at == range.end))
        body(strips, used, rows), used = 0, rows = 1;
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
               strip.image * c.image_stride + (z * b.pixels + y) * last.pixels + x +
                   points.begin * last.stride);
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
          const Index z = strip.point[0] - i * a.lag, y = strip.point[1] - j * b.lag,
                      x = strip.point[2] - k * last.lag;
          const bool lands = z >= 0 && z < a.positions && y >= 0 && y < b.positions;
          const Range points = lands ? within(x, 1, last.positions, strip.count) : Range{0, 0};
          body(shift, points,
               strip.image * positions + (z * b.positions + y) * last.positions + x + points.begin);
        }
  }

  // How far the last axis's shifts reach. A line has that many zeros before and after a block's rows.
  Index margin() const { return extent[2] - c.axes[2].positions; }

  // Call `body(lines, positions, count)` for each run of positions that a strip adds to. `lines` are those of
  // the last axis's shifts, each moved so that it starts at the first of the positions.
  template <class Cell, class Position, class Body>
  FCKAN_INLINE void for_lines(const Strip& strip, View<Cell> lines, Position* result,
                              const Body& body) const {
    const auto& [a, b, last] = c.axes;
    const Index x = strip.point[2], begin = most(0, x - margin()),
                end = least(last.positions, x + strip.count);
    for (Index i = 0; i < a.shifts; ++i)
      for (Index j = 0; j < b.shifts; ++j) {
        const Index z = strip.point[0] - i * a.lag, y = strip.point[1] - j * b.lag;
        if (z < 0 || z >= a.positions || y < 0 || y >= b.positions) continue;
        Cell* first = lines[(i * b.shifts + j) * last.shifts] + (strip.row + begin - x);
        body(View<Cell>{first, lines.stride + last.lag},
             result + strip.image * positions + (z * b.positions + y) * last.positions + begin, end - begin);
      }
  }

  void add_lines(const Strip& strip, Source lines, Real* y) const {
    for_lines(strip, lines, y, [&](Source own, Real* to, Index count) FCKAN_LAMBDA {
      for_vectors(count, [&](Index at, Index size) FCKAN_LAMBDA {
        Vec sum = load(to + at, size);
        for (Index k = 0; k < c.axes[2].shifts; ++k) sum += load(own[k] + at, size);
        store(to + at, sum, size);
      });
    });
  }

  // The backward pass of `add_lines`, into lines that hold zeros.
  void gather_lines(const Strip& strip, const Real* grad_y, Target lines) const {
    for_lines(strip, lines, grad_y, [&](Target own, const Real* from, Index count) FCKAN_LAMBDA {
      copy({from, 0}, own, c.axes[2].shifts, count, Write::assign);
    });
  }

  // Copy a strip's pixels to its rows or, `Back`, add those to the pixels.
  template <bool Back, class Pixel, class Cell>
  void move_pixels(const Strip& strip, Pixel* image, View<Cell> rows) const {
    const Index step = c.axes[2].stride;
    for_reads(strip, [&](Index read, Range points, Index first) FCKAN_LAMBDA {
      const View<Cell> cells = rows.at(strip.row + points.begin, read);
      if (rows.stride == 1 && step == 1) {
        if constexpr (Back)
          copy(cells, {image + first, 0}, 1, points.size(), Write::add);
        else
          copy({image + first, 0}, cells, 1, points.size(), Write::assign);
        return;
      }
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
        for (Index channel = 0; channel < c.channels; ++channel)
          factor[strip.row + k][channel * reads + read] = 1;
    });
  }

  bool is_blank_line(const Strip& strip) const {
    return by_lines && strip.blank() && strip.count == extent[2];
  }

  void add_outputs(const Strip& strip, Source rows, Target y) const {
    if (is_blank_line(strip))  // each position gets the same sum
      return for_lines(
          strip, Source{rows.data, 1}, y.data, [&](Source own, Real* to, Index count) FCKAN_LAMBDA {
            Real sum = 0;
            for (Index k = 0; k < c.axes[2].shifts; ++k) sum += own.data[k];
            for_vectors(count, [&](Index at, Index size)
                                   FCKAN_LAMBDA { write(to + at, splat(sum), size, Write::add); });
          });
    const Source own = {rows[strip.row], strip.blank() ? 0 : rows.stride};
    for_shifts(strip, [&](Index shift, Range points, Index position) FCKAN_LAMBDA {
      if (points.size())
        write_strip<Write::add>(own.at(points.begin, shift * y.stride), y.at(position, 0), points.size(),
                                y.stride);
    });
  }

  // The backward pass of `add_outputs`. It sets the strip's rows, or adds to the blank one.
  void gather_gradients(const Strip& strip, Source grad_y, Target rows) const {
    if (is_blank_line(strip))
      return for_lines(
          strip, Target{rows.data, 1}, grad_y.data,
          [&](Target own, const Real* from, Index count) FCKAN_LAMBDA {
            Vec sums{};
            for_vectors(count, [&](Index at, Index size) FCKAN_LAMBDA { sums += load(from + at, size); });
            const Real sum = lane_sum(sums);
            for (Index k = 0; k < c.axes[2].shifts; ++k) own.data[k] += sum;
          });
    const Index width = grad_y.stride;
    for_shifts(strip, [&](Index shift, Range points, Index position) FCKAN_LAMBDA {
      const Target own = rows.at(strip.row, shift * width);
      if (strip.blank()) {
        if (points.size())
          write_strip<Write::add>(grad_y.at(position, 0), {own.data, 0}, points.size(), width);
        return;
      }
      if (points.size())
        write_strip<Write::assign>(grad_y.at(position, 0), own.at(points.begin, 0), points.size(), width);
      for (const Range gap : {Range{0, points.begin}, Range{points.end, strip.count}})
        for (Index k = gap.begin; k < gap.end; ++k)
          for_vectors(width, [&](Index at, Index size) FCKAN_LAMBDA { store(own[k] + at, Vec{}, size); });
    });
  }
};

}  // namespace fckan::FCKAN_ISA
