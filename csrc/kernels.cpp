// Compiled once for each instruction set and precision: FCKAN_ISA is the namespace and FCKAN_REAL the type.
//
// The headers in kernels/ share these words:
// - lane: one element of a SIMD vector. A vector is ragged if the data ends before its last lane.
// - line: one feature, or one curve, at all the rows of a block. So a block of lines is a transposed block.
// - panel: a block of lines that is small enough to stay in the cache.
// - live curves: the curves of a basis that are non-zero at a point.
// - slope: a function's first derivative. It is not a gradient of the loss.
#include "kernels/activation.h"
#include "kernels/adamw.h"
#include "kernels/combine.h"
#include "kernels/contraction.h"
#include "kernels/convolution.h"
#include "kernels/dual_plan.h"
#include "kernels/edge_sum.h"
#include "kernels/expanded.h"
#include "kernels/per_sample.h"
#include "kernels/train.h"

#define FCKAN_PASTE(a, b) a##b
#define FCKAN_TABLE(isa) FCKAN_PASTE(isa, _kernels)

namespace fckan {

extern const Kernels<FCKAN_REAL> FCKAN_TABLE(FCKAN_ISA);
const Kernels<FCKAN_REAL> FCKAN_TABLE(FCKAN_ISA) = {
    FCKAN_ISA::assembled_forward,
    FCKAN_ISA::assembled_backward,
    FCKAN_ISA::plan_derivative,
    FCKAN_ISA::adamw,
    FCKAN_ISA::train,
    FCKAN_ISA::expand_to_memory,
    FCKAN_ISA::contraction_forward,
    FCKAN_ISA::contraction_backward,
    FCKAN_ISA::edge_sum_forward,
    FCKAN_ISA::edge_sum_backward,
    FCKAN_ISA::combine_forward,
    FCKAN_ISA::combine_backward,
    FCKAN_ISA::activation<false>,
    FCKAN_ISA::activation<true>,
    FCKAN_ISA::contraction_per_sample,
    FCKAN_ISA::convolve<Contraction<FCKAN_REAL>>,
    FCKAN_ISA::convolve<EdgeSum<FCKAN_REAL>>,
};

}  // namespace fckan
