#include "runtime.h"

#include <exception>
#include <memory>
#include <new>
#include <vector>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace fckan {
namespace {

constexpr std::align_val_t kCacheLine{64};
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kMostKept = 0;  // so that each buffer has exactly the size that was asked for
#else
constexpr std::size_t kMostKept = 4 << 20;
#endif

struct Release {
  void operator()(void* memory) const { ::operator delete(memory, kCacheLine); }
};

struct Block {
  std::unique_ptr<void, Release> memory;
  std::size_t bytes = 0;
};

// A stack: the n-th live buffer of a thread always uses its n-th block.
thread_local std::vector<Block> blocks;
thread_local std::size_t live_blocks = 0;

// The tail of a Gaussian times a small gradient is a denormal, which can cost a hundred cycles.
class FlushDenormals {
#ifdef __SSE2__
  const unsigned saved_ = _mm_getcsr();

 public:
  FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }
#elif defined(__aarch64__)
  std::uint64_t saved_;

 public:
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(saved_ | 1 << 24));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#endif
};

void run(Task task, int part) {
  [[maybe_unused]] const FlushDenormals flush{};
  task.call(task.closure, part);
}

}  // namespace

Scratch::Scratch(std::size_t bytes) {
  if (live_blocks == blocks.size()) blocks.emplace_back();
  Block& block = blocks[live_blocks];
  if (block.bytes < bytes) block = {std::unique_ptr<void, Release>(::operator new(bytes, kCacheLine)), bytes};
  data_ = block.memory.get();
  ++live_blocks;
}

Scratch::~Scratch() {
  if (Block& block = blocks[--live_blocks]; block.bytes > kMostKept) block = {};
}

void run_tasks(int parts, [[maybe_unused]] int threads, Task work, Task finish) {
  if (parts == 1) return run(work, 0);
  std::exception_ptr failure;
  // The team is always PyTorch's whole one: OpenMP ends and restarts threads when its size changes.
#pragma omp parallel num_threads(threads)
  {
#pragma omp for schedule(static, 1) nowait
    for (int part = 0; part < parts; ++part) {
      try {
        run(work, part);
      } catch (...) {
#pragma omp critical(fckan_failure)
        failure = std::current_exception();
      }
    }
    if (finish.call) {  // on a busy machine each barrier can cost a time slice
#pragma omp barrier
#pragma omp for schedule(static, 1) nowait
      for (int part = 0; part < parts; ++part) run(finish, part);
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fckan
