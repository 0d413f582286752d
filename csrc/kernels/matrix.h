// Views of row-major matrices, and moving data between them.
#pragma once

#include "simd.h"

namespace fckan::FCKAN_ISA {

template <class T>
struct View {
  T* data;
  Index stride;

  T* operator[](Index row) const { return data + row * stride; }
  View at(Index row, Index column) const { return {data ? data + row * stride + column : data, stride}; }
  operator View<const T>() const { return {data, stride}; }
};
using Source = View<const Real>;
using Target = View<Real>;

// What a write does with the target's old contents.
enum class Write { assign, add };
constexpr Write assign_if(bool first) { return first ? Write::assign : Write::add; }

FCKAN_INLINE void write(Real* to, Vec value, Index count, Write how) {
  if (count >= kLanes) return store(to, how == Write::add ? value + load(to) : value);
  store(to, how == Write::add ? value + load(to, count) : value, count);
}

// Call `body(k, count)` for each vector of `size` elements. For whole vectors `count` is a constant.
template <class Body>
FCKAN_INLINE void for_vectors(Index size, const Body& body) {
  Index k = 0;
  for (; k + kLanes <= size; k += kLanes) body(k, kLanes);
  if (k < size) body(k, size - k);
}

inline void copy(Source from, Target to, Index rows, Index columns, Write how) {
  for (Index row = 0; row < rows; ++row)
    for_vectors(columns, [&](Index k, Index count)
                             FCKAN_LAMBDA { write(to[row] + k, load(from[row] + k, count), count, how); });
}

// Copy, and fill each row with zeros to a whole number of vectors.
inline void pack(Source from, Target to, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row)
    for_vectors(columns,
                [&](Index k, Index count) FCKAN_LAMBDA { store(to[row] + k, load(from[row] + k, count)); });
}

// Set each row to `row`, or to zero if that is null.
inline void fill(Target to, const Real* row, Index rows, Index columns) {
  if (row) return copy({row, 0}, to, rows, columns, Write::assign);
  if (to.stride == columns) return void(std::memset(to.data, 0, rows * columns * sizeof(Real)));
  for (Index k = 0; k < rows; ++k) std::memset(to[k], 0, columns * sizeof(Real));
}

// Transpose `from`, `[rows, columns]`. With `Pad`, each row of `to` is filled with zeros to whole vectors.
template <bool Pad>
void transpose(Source from, Target to, Index rows, Index columns, Write how = Write::assign) {
  const auto by_square = [&](Source corner, Target target, Index height, Index width) FCKAN_LAMBDA {
    Vec square[kLanes];
    FCKAN_UNROLL
    for (int k = 0; k < kLanes; ++k) square[k] = k < height ? load(corner[k], width) : Vec{};
    transpose_square(square);
    FCKAN_UNROLL
    for (int k = 0; k < kLanes; ++k)
      if (k < width) Pad ? store(target[k], square[k]) : write(target[k], square[k], height, how);
  };
  const auto by_column = [&](Source corner, Target target, Index width) FCKAN_LAMBDA {
    for (Index column = 0; column < width; ++column) {
      Vec line;
      FCKAN_UNROLL
      for (int k = 0; k < kLanes; ++k) line[k] = corner[k][column];
      write(target[column], line, kLanes, how);
    }
  };
  if (columns == 1 && from.stride == 1) return Pad ? pack(from, to, 1, rows) : copy(from, to, 1, rows, how);
  if (!Pad && rows == 1 && to.stride == 1) return copy(from, to, 1, columns, how);
  for (Index row = 0; row < rows; row += kLanes)
    for (Index column = 0; column < columns; column += kLanes) {
      const Index height = least(kLanes, rows - row), width = least(kLanes, columns - column);
      const Source corner = {from[row] + column, from.stride};
      const Target target = {to[column] + row, to.stride};
      if (height == kLanes && width == kLanes)
        by_square(corner, target, kLanes, kLanes);
      else if (height == kLanes && width <= 3)
        by_column(corner, target, width);
      else
        by_square(corner, target, height, width);
    }
}

// `to[k]` becomes the sum of the lanes of `vectors[k]`. Both have room for `padded(count)` entries.
inline void sum_each(Vec* vectors, Real* to, Index count, Write how) {
  for (Index k = count; k < padded(count); ++k) vectors[k] = Vec{};
  for (Index k = 0; k < count; k += kLanes) write(to + k, lane_sums(vectors + k), kLanes, how);
}

}  // namespace fckan::FCKAN_ISA
