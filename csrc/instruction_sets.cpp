#include <array>

#include "fckan.h"

namespace fckan {

#define FCKAN_DECLARE(isa)                         \
  extern const Kernels<float> isa##_float_kernels; \
  extern const Kernels<double> isa##_double_kernels;
#define FCKAN_ENTRY(isa) \
  InstructionSet { #isa, &isa##_float_kernels, &isa##_double_kernels }

FCKAN_DECLARE(baseline)
FCKAN_DECLARE(avx2)
FCKAN_DECLARE(avx512)

const InstructionSet* instruction_sets() {
  static const auto supported = [] {
    std::array<InstructionSet, 4> found{};
    auto next = found.begin();
#ifdef FCKAN_X86
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
      *next++ = FCKAN_ENTRY(avx512);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) *next++ = FCKAN_ENTRY(avx2);
#endif
    *next = FCKAN_ENTRY(baseline);
    return found;
  }();
  return supported.data();
}

bool has_bfloat16() {
#ifdef FCKAN_X86
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace fckan
