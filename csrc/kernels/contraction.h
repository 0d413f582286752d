// The contraction: expand a block of rows and inputs into panels that stay in the cache, and multiply.
#pragma once

#include "dense.h"
#include "few_rows.h"
#include "local.h"
#include "narrow.h"

namespace fckan::FCKAN_ISA {

// A basis and its weights. A contraction has a term for its own basis, a base term, or both.
struct Term {
  Expander basis;
  int coefficients;
  const Real* weight;
  bool local;  // gather the live coefficients, instead of multiplying by all of them

  int lines() const { return local ? basis.live : coefficients; }
};

// The size class of a problem, and the block sizes that follow from it.
struct Blocking {
  Term terms[2];
  int term_count = 0;
  bool along_rows;  // whether vectors run along the rows, because the outputs would fill them badly
  Index block_rows, block_inputs, block_columns, panel_lines;
  Index weights_per_edge = 0;
  double cycles = 0;  // a rough cost of the forward pass

  static constexpr bool kAllLines = true;

  explicit Blocking(const Contraction<Real>& p, bool all_lines = false) {
    const double row_waste = double(padded(p.rows)) / p.rows, vectors = ceil_div(p.outputs, kLanes);
    const double margin = p.outputs <= kLanes ? 0.9 : 1.1;
    along_rows = p.outputs < 3 * kLanes && p.outputs * row_waste * margin < padded(p.outputs);
    const double per_line =
        along_rows ? (p.outputs / 2.0 + 1.5) * row_waste / kLanes : vectors / 2 + 3 * row_waste / kLanes;
    // The cycles for one live curve. With few outputs, finding its weights costs more than multiplying them.
    const double per_live = vectors < 3 ? 0.4 * vectors + 1 : 0.6 * vectors + 0.6;
    const double per_point = p.outputs % kLanes ? 2.2 : 1.5;
    const auto add = [&](Basis basis, int coefficients, const Real* weight) {
      const Expander found = expander(basis, coefficients, p.order, p.uneven);
      const double dense = coefficients * per_line * (p.rows < kLanes ? 2 : 1),
                   local = found.live * per_live + per_point;
      terms[term_count++] = {found, coefficients, weight,
                             !all_lines && found.live < coefficients && local < dense};
      cycles += double(p.rows) * p.inputs * (terms[term_count - 1].local ? local : dense);
      weights_per_edge += coefficients;
    };
    if (p.weight) add(p.basis, p.coefficients, p.weight);
    if (p.base_weight) add(p.base, 1, p.base_weight);
    const bool local = terms[0].local;
    along_rows = along_rows && !local;
    block_columns = least(p.outputs, 2048 / sizeof(Real));
    block_rows = local ? least(1024, padded(2 * 65536 * 4 / sizeof(Real) / most(block_columns, 128))) : 256;
    block_rows = least(block_rows, padded(p.rows));
    block_inputs = least(p.inputs, block_rows > 256 ? 32 : 128);
    panel_lines = most(terms[0].lines(), least(along_rows ? 32 : least(256, 32768 / block_rows),
                                               block_inputs * terms[0].lines()));
  }

  // The stride of a panel. It is one vector more than the rows, so that lines fall in different cache sets.
  Index stride() const { return block_rows + (block_rows > 4 * kLanes ? kLanes : 0); }
};

// One thread's panels, and its walk over a block of rows.
class Panels {
 public:
  Panels(const Contraction<Real>& problem, const Blocking& blocking)
      : problem_(problem),
        blocking_(blocking),
        x_(blocking.block_inputs * blocking.stride()),
        factor_(problem.factor ? blocking.block_inputs * blocking.stride() : 0),
        values_(blocking.panel_lines * blocking.stride()),
        slopes_(problem.grad_x ? blocking.panel_lines * blocking.stride() : 0),
        starts_(blocking.terms[0].local ? blocking.panel_lines * blocking.stride() : 0) {}

  // Expand a block of rows and inputs one panel at a time, and call `use(t, input, job)` on each panel. The
  // panel in `job` holds term `t` for the inputs that start at `input`.
  template <class Use>
  void expand(Index row, Index rows, Index input, Index inputs, const Use& use) const {
    const Index stride = blocking_.stride();
    transpose<true>(Source{problem_.x, problem_.inputs}.at(row, input), {x_, stride}, rows, inputs);
    if (problem_.factor)
      transpose<true>(Source{problem_.factor, problem_.inputs}.at(row, input), {factor_, stride}, rows,
                      inputs);
    for (int t = 0; t < blocking_.term_count; ++t) {
      const Term& term = blocking_.terms[t];
      for_pieces({0, inputs}, blocking_.panel_lines / term.lines(), 1, [&](Index first, Index count) {
        const Expansion job = {{x_ + first * stride, stride},
                               rows,
                               count,
                               term.coefficients,
                               problem_.derivative,
                               Source{problem_.grid, term.basis.grid_columns}.at(input + first, 0),
                               term.lines(),
                               values_,
                               problem_.grad_x ? static_cast<Real*>(slopes_) : nullptr,
                               term.local ? static_cast<Int*>(starts_) : nullptr};
        term.basis.expand(job);
        if (problem_.factor) scale(job, factor_ + first * stride);
        use(t, input + first, job);
      });
    }
  }

 private:
  static void scale(const Expansion& job, const Real* factor) {
    for (Index line = 0; line < job.inputs * job.lines; ++line) {
      Real* values = job.values + line * job.x.stride;
      const Real* by = factor + line / job.lines * job.x.stride;
      for (Index row = 0; row < job.rows; row += kLanes)
        store(values + row, load(values + row) * load(by + row));
    }
  }

  const Contraction<Real>& problem_;
  const Blocking& blocking_;
  Buffer<Real> x_, factor_, values_, slopes_;
  Buffer<Int> starts_;
};

inline void contraction_forward(const Contraction<Real>& p) {
  if (FewRows::suits(p)) return FewRows(p).forward();
  const Blocking blocking(p);
  const Index stride = blocking.stride();
  split_forward(p, Split(p, blocking.cycles, blocking.weights_per_edge),
                [&](Range all_rows, Range all_inputs, Target y, const Real* bias) {
                  const Panels panels(p, blocking);
                  const Buffer<Real> buffer(blocking.along_rows ? p.outputs * stride : 0);
                  const Target y_lines = {buffer, stride};
                  for_pieces(all_rows, blocking.block_rows, kLanes, [&](Index row, Index rows) {
                    if (!blocking.along_rows) fill(y.at(row, 0), bias, rows, p.outputs);
                    for (Index o = 0; blocking.along_rows && o < p.outputs; ++o)
                      for (Index k = 0; k < rows; k += kLanes)
                        store(y_lines[o] + k, splat(bias ? bias[o] : 0));
                    for_pieces(all_inputs, blocking.block_inputs, kLanes, [&](Index first, Index inputs) {
                      panels.expand(row, rows, first, inputs, [&](int t, Index input, const Expansion& job) {
                        const Source weight =
                            Source{blocking.terms[t].weight, p.outputs}.at(input * job.coefficients, 0);
                        const Index depth = job.inputs * job.lines;
                        if (job.starts)
                          gather(job, weight, y.at(row, 0), p.outputs);
                        else if (blocking.along_rows)
                          multiply_narrow<Write::add>({weight.data, 1, p.outputs}, {job.values, stride},
                                                      y_lines, p.outputs, padded(rows), depth);
                        else
                          multiply({job.values, 1, stride}, weight, y.at(row, 0), rows, p.outputs, depth,
                                   Write::add);
                      });
                    });
                    if (blocking.along_rows) transpose<false>(y_lines, y.at(row, 0), p.outputs, rows);
                  });
                });
}

// Add each input's `Σ_g slope · grad_value` to its line of `grad_x`.
inline void add_input_gradients(const Expansion& job, const Real* grad_values, Target grad_x) {
  const Index stride = job.x.stride;
  for (Index input = 0; input < job.inputs; ++input)
    for (Index row = 0; row < job.rows; row += kLanes) {
      Vec sum = load(grad_x[input] + row);
      for (Index k = 0, at = input * job.lines * stride + row; k < job.lines; ++k, at += stride)
        sum += load(job.slopes + at) * load(grad_values + at);
      store(grad_x[input] + row, sum);
    }
}

inline void contraction_backward(const Contraction<Real>& p) {
  const Blocking blocking(p);
  const Index stride = blocking.stride(), edges = p.inputs * p.outputs;
  const Split split(p, 2 * blocking.cycles, 2 * blocking.weights_per_edge);
  const PartialSums sums[] = {{p.weight ? p.grad_weight : p.grad_base_weight,
                               edges * blocking.terms[0].coefficients, split.row_parts},
                              {p.weight ? p.grad_base_weight : nullptr, edges, split.row_parts}};
  split_backward(p, split, sums, [&](Range all_rows, Range all_inputs, Real* const* grad_weights) {
    const Panels panels(p, blocking);
    const bool any_dense = !blocking.terms[blocking.term_count - 1].local;
    const bool transposes = blocking.along_rows || (any_dense && p.grad_x);
    const bool pads = blocking.terms[0].local && p.outputs % kLanes;
    const Buffer<Real> transposed(transposes ? blocking.block_columns * stride : 0);
    const Buffer<Real> packed(pads ? blocking.block_rows * padded(blocking.block_columns) : 0);
    const Buffer<Real> grad_values(p.grad_x && any_dense ? blocking.panel_lines * stride : 0);
    const Buffer<Real> grad_lines(p.grad_x ? blocking.block_inputs * stride : 0);
    for_pieces(all_rows, blocking.block_rows, kLanes, [&](Index row, Index rows) {
      const Write how = assign_if(row == all_rows.begin);
      for_pieces({0, p.outputs}, blocking.block_columns, kLanes, [&](Index column, Index columns) {
        Source grad_y = Source{p.grad_y, p.outputs}.at(row, column);
        if (transposes) transpose<true>(grad_y, {transposed, stride}, rows, columns);
        if (pads) {
          pack(grad_y, {packed, padded(columns)}, rows, columns);
          grad_y = {packed, padded(columns)};
        }
        for_pieces(all_inputs, blocking.block_inputs, kLanes, [&](Index first, Index inputs) {
          if (p.grad_x) fill({grad_lines, stride}, nullptr, inputs, stride);
          panels.expand(row, rows, first, inputs, [&](int t, Index input, const Expansion& job) {
            const Source weight =
                Source{blocking.terms[t].weight, p.outputs}.at(input * job.coefficients, column);
            const Target grad_weight =
                Target{grad_weights[t], p.outputs}.at(input * job.coefficients, column);
            const Target grad_x =
                Target{p.grad_x ? static_cast<Real*>(grad_lines) : nullptr, stride}.at(input - first, 0);
            if (job.starts) return scatter(job, grad_y, weight, grad_weight, how, grad_x, columns);
            const Index lines = job.inputs * job.lines;
            if (p.grad_x && columns <= kNarrowOutputs) {
              add_narrow_input_gradients(job, weight, {transposed, stride}, grad_x, columns);
            } else if (p.grad_x) {
              multiply({weight.data, p.outputs, 1}, {transposed, stride}, {grad_values, stride}, lines,
                       padded(rows), columns, Write::assign);
              add_input_gradients(job, grad_values, grad_x);
            }
            if (grad_weight.data && blocking.along_rows)
              multiply_transposed({job.values, stride}, {transposed, stride}, grad_weight, lines, columns,
                                  padded(rows), how);
            else if (grad_weight.data)
              multiply({job.values, stride, 1}, grad_y, grad_weight, lines, columns, rows, how);
          });
          if (p.grad_x)
            transpose<false>({grad_lines, stride}, Target{p.grad_x, p.inputs}.at(row, first), inputs, rows,
                             assign_if(column == 0));
        });
      });
    });
  });
}

}  // namespace fckan::FCKAN_ISA
