// The basis written to memory in bfloat16, for processors on which a library multiplies that much faster.
#pragma once

#include "../steps.h"
#include "contraction.h"

namespace fckan::FCKAN_ISA {

typedef std::uint16_t HalfVec __attribute__((vector_size(2 * kLanes)));
typedef std::uint32_t WordVec __attribute__((vector_size(4 * kLanes)));
typedef float FloatVec __attribute__((vector_size(4 * kLanes)));

FCKAN_INLINE Vec load_bfloat16(const std::uint16_t* from, Index count) {
  HalfVec halves{};
  std::memcpy(&halves, from, 2 * count);
  return __builtin_convertvector(FloatVec(__builtin_convertvector(halves, WordVec) << 16), Vec);
}

// Round to the nearest bfloat16, with ties to even.
FCKAN_INLINE void store_bfloat16(std::uint16_t* to, Vec value, Index count) {
  const FloatVec single = __builtin_convertvector(value, FloatVec);
  const WordVec bits = WordVec(single), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const HalfVec halves = __builtin_convertvector(single == single ? rounded : WordVec{} + 0x7fc0, HalfVec);
  std::memcpy(to, &halves, 2 * count);
}

inline void expand_to_memory(const Contraction<Real>& p, const Expanded& expanded) {
  const Blocking blocking(p, Blocking::kAllLines);
  const Index stride = blocking.stride();
  const Split split(p, 2.0 * p.rows * p.inputs * blocking.weights_per_edge, 0);
  const auto work = [&](int part) {
    const Panels panels(p, blocking);
    const Buffer<Real> grad_values(p.grad_x ? blocking.panel_lines * stride : 0);
    const Buffer<Real> grad_lines(p.grad_x ? blocking.block_inputs * stride : 0);
    for_pieces(split.rows(p, part), blocking.block_rows, kLanes, [&](Index row, Index rows) {
      for_pieces(split.inputs(p, part), blocking.block_inputs, kLanes, [&](Index first, Index inputs) {
        if (p.grad_x) fill({grad_lines, stride}, nullptr, inputs, stride);
        panels.expand(row, rows, first, inputs, [&](int t, Index input, const Expansion& job) {
          std::uint16_t* memory = expanded.terms[t] + input * job.lines * p.rows + row;
          for (Index line = 0; line < job.inputs * job.lines; ++line, memory += p.rows)
            for_vectors(rows, [&](Index k, Index count) FCKAN_LAMBDA {
              if (p.grad_x) store(grad_values + line * stride + k, load_bfloat16(memory + k, count));
              store_bfloat16(memory + k, load(job.values + line * stride + k), count);
            });
          if (p.grad_x)
            add_input_gradients(job, grad_values, Target{grad_lines, stride}.at(input - first, 0));
        });
        if (p.grad_x)
          transpose<false>({grad_lines, stride}, Target{p.grad_x, p.inputs}.at(row, first), inputs, rows);
      });
    });
  };
  run_tasks(split.parts(), p.threads, task(work), {});
}

}  // namespace fckan::FCKAN_ISA
