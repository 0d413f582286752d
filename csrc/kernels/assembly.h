// A plan whose tensors are made from pieces: weights times masks and scalers, and stacks of rows.
#pragma once

#include "plan.h"

namespace fckan::FCKAN_ISA {

// The tensors of one call, and memory for the gradients of those that are made here.
class Assembled {
 public:
  Assembled(const Network<Real>& p, bool backward)
      : network(p),
        p_(p),
        tensors_(p.assembly_count),
        grads_(p.assembly_count),
        memory_(made_size(p) * (1 + backward)) {
    network.tensors = tensors_, network.grad_tensors = grads_;
    Real* next = memory_;
    for (int k = 0; k < p.assembly_count; ++k) {
      const Assembly& tensor = p.assembly[k];
      tensors_[k] = piece(tensor, 0), grads_[k] = backward ? grad(tensor, 0) : nullptr;
      if (tensor.count == 1) continue;
      tensors_[k] = make(tensor, std::exchange(next, next + padded(tensor.size())));
      for (int n = 0; n < tensor.count && backward; ++n)
        if (grad(tensor, n)) grads_[k] = next;
      next += backward * padded(tensor.size());
    }
  }

  // Pass the gradients of the made tensors on to their pieces. Several weights may share a factor.
  void distribute() const {
    for (int k = 0; k < p_.assembly_count; ++k)
      for (int n = 1; n < p_.assembly[k].count && !p_.assembly[k].stacks; ++n)
        if (const Assembly& tensor = p_.assembly[k]; grad(tensor, n))
          fill({grad(tensor, n), 0}, nullptr, 1, tensor.inputs * tensor.outputs);
    for (int k = 0; k < p_.assembly_count; ++k) {
      const Assembly& tensor = p_.assembly[k];
      for (int n = 0; n < tensor.count && tensor.count > 1; ++n) {
        if (!grad(tensor, n)) continue;
        if (tensor.stacks) {
          copy({grads_[k] + n * tensor.outputs, 0}, {grad(tensor, n), 0}, 1, tensor.outputs, Write::assign);
        } else if (n == 0) {
          multiply(tensor, grads_[k], grad(tensor, 0));
        } else {
          add_factor_gradient(tensor, n, grads_[k]);
        }
      }
    }
  }

  Network<Real> network;

 private:
  static Index made_size(const Network<Real>& p) {
    Index size = 0;
    for (int k = 0; k < p.assembly_count; ++k)
      size += p.assembly[k].count > 1 ? padded(p.assembly[k].size()) : 0;
    return size;
  }

  const Real* piece(const Assembly& tensor, int n) const { return p_.tensors[tensor.pieces[n]]; }
  Real* grad(const Assembly& tensor, int n) const { return p_.grad_tensors[tensor.pieces[n]]; }

  const Real* make(const Assembly& tensor, Real* to) const {
    for (int n = 0; n < tensor.count && tensor.stacks; ++n)
      copy({piece(tensor, n), 0}, {to + n * tensor.outputs, 0}, 1, tensor.outputs, Write::assign);
    if (!tensor.stacks) multiply(tensor, piece(tensor, 0), to);
    return to;
  }

  // Call `body(edge, first, count, factor)` for each vector of edges. `first` is the index of their first
  // coefficient in the weight, and `factor` is the product of all their factors except piece `except`.
  template <class Body>
  FCKAN_INLINE void for_edges(const Assembly& tensor, int except, const Body& body) const {
    for (Index i = 0; i < tensor.inputs; ++i)
      for_vectors(tensor.outputs, [&](Index o, Index count) FCKAN_LAMBDA {
        Vec factor = splat(1);
        for (int n = 1; n < tensor.count; ++n)
          if (n != except) factor *= load(piece(tensor, n) + i * tensor.outputs + o, count);
        body(i * tensor.outputs + o, i * tensor.coefficients * tensor.outputs + o, count, factor);
      });
  }

  void multiply(const Assembly& tensor, const Real* from, Real* to) const {
    for_edges(tensor, 0, [&](Index, Index at, Index count, Vec factor) FCKAN_LAMBDA {
      for (Index c = 0; c < tensor.coefficients; ++c, at += tensor.outputs)
        store(to + at, load(from + at, count) * factor, count);
    });
  }

  void add_factor_gradient(const Assembly& tensor, int n, const Real* grad_made) const {
    const Real* weight = piece(tensor, 0);
    for_edges(tensor, n, [&](Index edge, Index at, Index count, Vec others) FCKAN_LAMBDA {
      Vec sum{};
      for (Index c = 0; c < tensor.coefficients; ++c, at += tensor.outputs)
        sum += load(grad_made + at, count) * load(weight + at, count);
      write(grad(tensor, n) + edge, sum * others, count, Write::add);
    });
  }

  const Network<Real>& p_;
  Buffer<const Real*> tensors_;
  Buffer<Real*> grads_;
  Buffer<Real> memory_;
};

inline void assembled_forward(const Network<Real>& p) {
  p.assembly_count ? plan_forward(Assembled(p, false).network) : plan_forward(p);
}

inline void assembled_backward(const Network<Real>& p) {
  if (!p.assembly_count) return plan_backward(p);
  const Assembled assembled(p, true);
  plan_backward(assembled.network);
  assembled.distribute();
}

}  // namespace fckan::FCKAN_ISA
