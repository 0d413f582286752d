// Products of blocks that fit in the cache.
#pragma once

#include "split.h"

namespace fckan::FCKAN_ISA {

// The left operand, whose elements are broadcast, so it may have any strides.
struct Scalars {
  const Real* data;
  Index row_stride, depth_stride;
};

constexpr int kTileVectors = kRegisters / 8;
constexpr int tile_rows(int vectors) { return vectors == kTileVectors ? 6 : 8; }

// `c[Rows, columns] = a[Rows, depth] · b[depth, columns]`, in registers. With `Ragged`, the rows of `b` are
// not padded, so its last vector is loaded only up to `columns`.
template <int Rows, int Vectors, bool Ragged>
FCKAN_INLINE void multiply_in_registers(Scalars a, Source b, Target c, Index columns, Index depth,
                                        Write how) {
  const Index last = columns - (Vectors - 1) * kLanes;
  Vec sums[Rows][Vectors] = {};
  Index k = 0;
  do {
    Vec right[Vectors];
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v)
      right[v] = Ragged && v == Vectors - 1 ? load(b[k] + v * kLanes, last) : load(b[k] + v * kLanes);
    FCKAN_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec left = splat(a.data[row * a.row_stride + k * a.depth_stride]);
      FCKAN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] += left * right[v];
    }
  } while (++k < depth);
  FCKAN_UNROLL
  for (int row = 0; row < Rows; ++row) {
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v)
      write(c[row] + v * kLanes, sums[row][v], v == Vectors - 1 ? last : kLanes, how);
  }
}

template <int Rows, int Vectors, bool Ragged>
__attribute__((noinline)) void multiply_tile(Scalars a, Source b, Target c, Index columns, Index depth,
                                             Write how) {
  FCKAN_UNROLL
  for (int row = 0; row < Rows; ++row) {
    FCKAN_UNROLL
    for (int v = 0; v < Vectors; ++v) __builtin_prefetch(c[row] + v * kLanes, 1);
  }
  multiply_in_registers<Rows, Vectors, Ragged>(a, b, c, columns, depth, how);
}

// Compute a strip of `c` that is one tile wide, in the tallest tiles that fit.
template <int Rows, int Vectors, bool Ragged>
void multiply_strip(Scalars a, Source b, Target c, Index rows, Index columns, Index depth, Write how) {
  for (; rows >= Rows; rows -= Rows) {
    multiply_tile<Rows, Vectors, Ragged>(a, b, c, columns, depth, how);
    if (rows == Rows) return;
    a.data += Rows * a.row_stride;
    c = c.at(Rows, 0);
  }
  if constexpr (Rows > 1)
    multiply_strip<(Rows > 4 ? 4 : Rows / 2), Vectors, Ragged>(a, b, c, rows, columns, depth, how);
}

// A strip of `b` of this many bytes stays in the first-level cache while the rows of `a` pass it.
constexpr Index kStripBytes = kRegisters == 32 ? 32768 : 16384;
constexpr Index kStripDepth = kStripBytes / (kTileVectors * kVectorBytes);
// With fewer rows than this, making a contiguous copy of a strip costs more than it saves.
constexpr Index kRowsToPack = 40;

// `c[rows, columns] = a[rows, depth] · b[depth, columns]`.
inline void multiply(Scalars a, Source b, Target c, Index rows, Index columns, Index depth, Write how) {
  Vec strip[kStripDepth * kTileVectors];
  for_pieces({0, columns}, kTileVectors * kLanes, kLanes, [&](Index column, Index width) {
    for_pieces({0, depth}, kStripDepth, 1, [&](Index k, Index length) {
      const Scalars left = {a.data + k * a.depth_stride, a.row_stride, a.depth_stride};
      Source right = b.at(k, column);
      const bool packs = rows >= kRowsToPack && b.stride != padded(width);
      if (packs) {
        const Target packed = {reinterpret_cast<Real*>(strip), padded(width)};
        pack(right, packed, length, width);
        right = packed;
      }
      with_constant<kTileVectors>(ceil_div(width, kLanes), [&](auto vectors) {
        with_flag(!packs && width % kLanes, [&](auto ragged) {
          multiply_strip<tile_rows(vectors), vectors, ragged>(left, right, c.at(0, column), rows, width,
                                                              length, k ? Write::add : how);
        });
      });
    });
  });
}

// `multiply` for a very small `depth`, where writing the contiguous `c` is most of the work. The rows of `b`
// are padded. A row of `c` is written in whole vectors that spill into the next row, unless that would pass
// the `room` elements that `c` has.
FCKAN_INLINE void multiply_shallow(Scalars a, Source b, Real* c, Index room, Index rows, Index columns,
                                   Index depth) {
  with_flag(depth == 1, [&](auto outer) FCKAN_LAMBDA {
    for (Index row = 0; row < rows; ++row, a.data += a.row_stride, c += columns, room -= columns) {
      const Vec first = splat(*a.data);
      const auto product = [&](Index column) FCKAN_LAMBDA {
        Vec sum = first * load(b.data + column);
        for (Index k = 1; !outer && k < depth; ++k) sum += a.data[k * a.depth_stride] * load(b[k] + column);
        return sum;
      };
      if (room >= padded(columns))
        for (Index column = 0; column < columns; column += kLanes) store(c + column, product(column));
      else
        for (Index column = 0; column < columns; column += kLanes)
          store(c + column, product(column), columns - column);
    }
  });
}

// `c[rows, columns] = a[rows, depth] · b[columns, depth]ᵀ`, where `depth` is a whole number of vectors. It is
// for operands whose vectors run along the depth.
inline void multiply_transposed(Source a, Source b, Target c, Index rows, Index columns, Index depth,
                                Write how) {
  constexpr int kMost = kRegisters / 8, kSums = padded(4 * kMost);
  Index column = 0;
  for (; column + kLanes <= columns; column += kLanes)
    for (Index row = 0; row < rows; ++row) {
      Vec sums[kLanes] = {};
      for (Index k = 0; k < depth; k += kLanes) {
        const Vec left = load(a[row] + k);
        FCKAN_UNROLL
        for (int n = 0; n < kLanes; ++n) sums[n] += left * load(b[column + n] + k);
      }
      write(c[row] + column, lane_sums(sums), kLanes, how);
    }
  for (; column < columns; column += kMost)
    with_constant<kMost>(columns - column, [&](auto fixed) {
      constexpr int width = fixed;
      for (Index row = 0; row < rows; row += 4) {
        Vec sums[kSums] = {};
        for (Index k = 0; k < depth; k += kLanes) {
          FCKAN_UNROLL
          for (int m = 0; m < 4; ++m) {
            const Vec left = load(a[least(row + m, rows - 1)] + k);
            FCKAN_UNROLL
            for (int n = 0; n < width; ++n) sums[m * width + n] += left * load(b[column + n] + k);
          }
        }
        Real totals[kSums];
        FCKAN_UNROLL
        for (int k = 0; k < 4 * width; k += kLanes) store(totals + k, lane_sums(sums + k));
        for (int m = 0; m < least(4, rows - row); ++m)
          for (int n = 0; n < width; ++n) {
            Real& to = c[row + m][column + n];
            to = totals[m * width + n] + (how == Write::add ? to : 0);
          }
      }
    });
}

}  // namespace fckan::FCKAN_ISA
