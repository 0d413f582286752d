// Compiled once for each instruction set and precision: FCKAN_ISA is the namespace and FCKAN_REAL the type.
#include "kernels/activation.h"
#include "kernels/adamw.h"
#include "kernels/combine.h"
#include "kernels/contraction.h"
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
};

}  // namespace fckan
