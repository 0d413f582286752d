// The edge sum. A vector of edges stays in registers while a block of rows passes it. Its lanes are
// neighbouring outputs or, where those would fill it badly, one edge at neighbouring rows.
#pragma once

#include "edge_loops.h"
#include "split.h"

namespace fckan::FCKAN_ISA {

// The size class of a problem, and the layout of a block's outputs: `[groups][steps]` vectors, where a
// group is the outputs of one vector of edges.
template <bool Derived>
struct EdgePlan {
  using Operands = std::conditional_t<Derived, DerivedEdges, Edges>;
  template <class Psi, bool AlongRows>
  using Loops = std::conditional_t<Derived, DerivedEdgeLoops<Psi, AlongRows>, EdgeLoops<Psi, AlongRows>>;

  const EdgeSum<Real>& p;
  bool along_rows;
  Index group, block_rows, block_columns, block_inputs = 64;
  double cycles;
  void (*forward)(const Operands&, const Real*, Vec*, Index);
  void (*backward)(const Operands&, const Real*, const Vec*, Vec*, Vec*, Index);

  explicit EdgePlan(const EdgeSum<Real>& problem) : p(problem) {
    // Estimate the steps of both layouts. Along the rows, a vector of edges costs about three more to fetch
    // and to add up.
    const double by_rows = p.outputs * (ceil_div(p.rows, kLanes) + 3.0 * ceil_div(p.rows, 64 * kLanes));
    const double by_outputs = ceil_div(p.outputs, kLanes) * (p.rows + 1.0) + p.rows / 8.0;
    along_rows = by_rows < by_outputs;
    cycles = (Derived ? 12.0 : 8.0) * p.inputs * (along_rows ? by_rows : by_outputs);
    group = along_rows ? 1 : kLanes;
    block_rows = least(padded(p.rows), along_rows ? 64 * kLanes : 128);
    block_columns = least(padded(p.outputs),
                          along_rows ? 32 : most(256, 4096 / least(p.rows, block_rows)) / kLanes * kLanes);
    with_wavelet(p.wavelet, [&](auto psi) {
      with_flag(along_rows, [&](auto flag) {
        forward = Loops<decltype(psi), flag>::forward;
        backward = Loops<decltype(psi), flag>::backward;
      });
    });
  }

  Index steps(Index rows) const { return along_rows ? ceil_div(rows, kLanes) : rows; }
  Index block_vectors() const { return block_columns / group * steps(block_rows); }

  FCKAN_INLINE Vec fetch(const Real* from, Index count) const {
    return along_rows ? splat(*from) : load(from, count);
  }

  FCKAN_INLINE Operands edges(Index at, Index count, const Real* factor) const {
    const Vec scale = fetch(p.scale + at, count), size = at_least(abs(scale), splat(p.min_scale));
    const Edges edges = {fetch(p.weight + at, count), 1 / (scale < 0 ? -size : size),
                         fetch(p.translation + at, count)};
    if constexpr (Derived) {
      const Vec gain = power(edges.inverse_scale, p.derivative + p.scale_derivative);
      return {edges,
              p.scale_derivative ? (abs(scale) < p.min_scale ? Vec{} : gain) : gain,
              p.factor ? factor : nullptr,
              {p.derivative, p.scale_derivative}};
    } else {
      return edges;
    }
  }

  // A block of the inputs, a line for each, and below them their factors.
  Index input_lines() const { return Derived ? 2 * block_inputs : block_inputs; }
  const Real* factor(Target lines, Index input) const {
    return Derived ? lines[block_inputs + input] : nullptr;
  }

  FCKAN_INLINE void read_inputs(Target lines, Index row, Index first, Index rows, Index inputs) const {
    transpose<true>(Source{p.x, p.inputs}.at(row, first), lines, rows, inputs);
    if (Derived && p.factor)
      transpose<true>(Source{p.factor, p.inputs}.at(row, first), lines.at(block_inputs, 0), rows, inputs);
  }

  void read_block(Source from, Vec* block, Index rows, Index columns) const {
    Real* to = reinterpret_cast<Real*>(block);
    if (along_rows) return transpose<true>(from, {to, padded(rows)}, rows, columns);
    for (Index k = 0; k < columns; k += kLanes)
      pack(from.at(0, k), {to + k * rows, kLanes}, rows, least(kLanes, columns - k));
  }

  void write_block(const Vec* block, Target to, Index rows, Index columns) const {
    const Real* from = reinterpret_cast<const Real*>(block);
    if (along_rows) return transpose<false>({from, padded(rows)}, to, columns, rows);
    for (Index k = 0; k < columns; k += kLanes)
      copy({from + k * rows, kLanes}, to.at(0, k), rows, least(kLanes, columns - k), Write::assign);
  }
};

template <bool Derived>
void sum_edges(const EdgeSum<Real>& p) {
  const EdgePlan<Derived> plan(p);
  split_forward(p, Split(p, plan.cycles, 3),
                [&](Range all_rows, Range all_inputs, Target y, const Real* bias) {
                  const Buffer<Real> buffer(plan.input_lines() * plan.block_rows);
                  const Buffer<Vec> block(plan.block_vectors());
                  const Target x = {buffer, plan.block_rows};
                  for_pieces(all_rows, plan.block_rows, kLanes, [&](Index row, Index rows) {
                    const Index steps = plan.steps(rows);
                    for_pieces({0, p.outputs}, plan.block_columns, kLanes, [&](Index column, Index columns) {
                      for (Index k = 0, at = 0; k < columns; k += plan.group)
                        for (Index step = 0; step < steps; ++step)
                          block[at++] = bias ? plan.fetch(bias + column + k, columns - k) : Vec{};
                      for_pieces(all_inputs, plan.block_inputs, kLanes, [&](Index first, Index inputs) {
                        plan.read_inputs(x, row, first, rows, inputs);
                        for (Index input = 0; input < inputs; ++input)
                          for (Index k = 0, at = 0; k < columns; k += plan.group, at += steps)
                            plan.forward(plan.edges((first + input) * p.outputs + column + k, columns - k,
                                                    plan.factor(x, input)),
                                         x[input], block + at, steps);
                      });
                      plan.write_block(block, y.at(row, column), rows, columns);
                    });
                  });
                });
}

template <bool Derived>
void differentiate_edges(const EdgeSum<Real>& p) {
  const EdgePlan<Derived> plan(p);
  const Split split(p, 1.5 * plan.cycles, 6);
  const Index size = p.inputs * p.outputs;
  const PartialSums results[] = {{p.grad_weight, size, split.row_parts},
                                 {p.grad_scale, size, split.row_parts},
                                 {p.grad_translation, size, split.row_parts}};
  split_backward(p, split, results, [&](Range all_rows, Range all_inputs, Real* const* gradients) {
    const Buffer<Real> x_buffer(plan.input_lines() * plan.block_rows),
        grad_buffer(plan.block_inputs * plan.block_rows);
    const Buffer<Vec> block(plan.block_vectors()), partial(plan.block_rows);
    const Target x = {x_buffer, plan.block_rows}, grad_x = {grad_buffer, plan.block_rows};
    for_pieces(all_rows, plan.block_rows, kLanes, [&](Index row, Index rows) {
      const Index steps = plan.steps(rows);
      const Write how = assign_if(row == all_rows.begin);
      for_pieces({0, p.outputs}, plan.block_columns, kLanes, [&](Index column, Index columns) {
        plan.read_block(Source{p.grad_y, p.outputs}.at(row, column), block, rows, columns);
        for_pieces(all_inputs, plan.block_inputs, kLanes, [&](Index first, Index inputs) {
          plan.read_inputs(x, row, first, rows, inputs);
          for (Index input = 0; input < inputs; ++input) {
            Vec* grad_input = plan.along_rows ? reinterpret_cast<Vec*>(grad_x[input]) : partial;
            for (Index step = 0; step < steps; ++step) grad_input[step] = Vec{};
            for (Index k = 0, at = 0; k < columns; k += plan.group, at += steps) {
              const Index edge = (first + input) * p.outputs + column + k,
                          count = least(plan.group, columns - k);
              Vec sums[3];
              plan.backward(plan.edges(edge, count, plan.factor(x, input)), x[input], block + at, grad_input,
                            sums, steps);
              if (!p.grad_weight) continue;
              sums[1] = abs(plan.fetch(p.scale + edge, count)) < p.min_scale ? Vec{} : sums[1];
              for (int n = 0; n < 3; ++n) {
                Real* to = gradients[n] + edge;
                if (plan.along_rows)
                  *to = lane_sum(sums[n]) + (how == Write::add ? *to : 0);
                else
                  write(to, sums[n], count, how);
              }
            }
            if (p.grad_x && !plan.along_rows) sum_each(partial, grad_x[input], rows, Write::assign);
          }
          if (p.grad_x)
            transpose<false>(grad_x, Target{p.grad_x, p.inputs}.at(row, first), inputs, rows,
                             assign_if(column == 0));
        });
      });
    });
  });
}

inline bool is_derived(const EdgeSum<Real>& p) { return p.factor || p.derivative || p.scale_derivative; }

inline void edge_sum_forward(const EdgeSum<Real>& p) {
  is_derived(p) ? sum_edges<true>(p) : sum_edges<false>(p);
}

inline void edge_sum_backward(const EdgeSum<Real>& p) {
  is_derived(p) ? differentiate_edges<true>(p) : differentiate_edges<false>(p);
}

}  // namespace fckan::FCKAN_ISA
