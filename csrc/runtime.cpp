#include "runtime.h"

#include <dlfcn.h>

#include <atomic>
#include <exception>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace fckan {
namespace {

constexpr std::align_val_t kCacheLine{64};
// The largest scratch block, in bytes, that a thread keeps for its next call.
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

// The n-th live buffer of a thread always uses its n-th block.
struct Stack {
  std::vector<Block> blocks;
  std::size_t live = 0;
};

// Reaching a thread's variable from a shared library is a call, and two if the variable has a constructor.
Stack& stack_of_this_thread() {
  thread_local Stack* found = nullptr;
  Stack*& known = found;
  if (known) return *known;
  thread_local Stack stack;
  return *(known = &stack);
}

// The tail of a Gaussian times a small gradient is a denormal, which can cost a hundred cycles.
class FlushDenormals {
#ifdef __SSE2__
  static constexpr unsigned kBits = 0x8040;
  const unsigned saved_ = _mm_getcsr();

 public:
  // A task inside another finds the bits set. Writing the register stalls the processor, and reading it does
  // not.
  FlushDenormals() {
    if (~saved_ & kBits) _mm_setcsr(saved_ | kBits);
  }
  ~FlushDenormals() {
    if (~saved_ & kBits) _mm_setcsr(saved_);
  }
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

// The OpenMP functions that we call. GCC's, LLVM's and Intel's runtimes all export them.
struct OpenMP {
  void (*parallel)(void (*body)(void*), void* shared, unsigned threads, unsigned flags);
  void (*barrier)();
  int (*thread)(), (*threads)();

  bool found() const { return parallel && barrier && thread && threads; }
} open_mp;

bool find_open_mp(void* scope) {
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(scope, name));
  };
  find(open_mp.parallel, "GOMP_parallel"), find(open_mp.barrier, "GOMP_barrier");
  find(open_mp.thread, "omp_get_thread_num"), find(open_mp.threads, "omp_get_num_threads");
  return open_mp.found();
}

// What the threads of one parallel region share.
struct Team {
  int parts;
  Task work, finish;
  std::atomic<bool> failed{};
  std::exception_ptr failure{};

  void join() { share(open_mp.thread(), open_mp.threads()); }

  void share(int thread, int threads) {
    run_parts(work, thread, threads);
    if (!finish.call) return;  // on a busy machine each barrier can cost a time slice
    if (threads > 1) open_mp.barrier();
    run_parts(finish, thread, threads);
  }

  void run_parts(Task task, int thread, int threads) {
    try {
      for (int part = thread; part < parts; part += threads) run(task, part);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

}  // namespace

Scratch::Scratch(std::size_t bytes) {
  Stack& stack = stack_of_this_thread();
  if (stack.live == stack.blocks.size()) stack.blocks.emplace_back();
  Block& block = stack.blocks[stack.live];
  if (block.bytes < bytes) block = {std::unique_ptr<void, Release>(::operator new(bytes, kCacheLine)), bytes};
  data_ = block.memory.get(), stack_ = &stack;
  ++stack.live;
}

Scratch::~Scratch() {
  Stack& stack = *static_cast<Stack*>(stack_);
  if (Block& block = stack.blocks[--stack.live]; block.bytes > kMostKept) block = {};
}

void run_tasks(int parts, int threads, Task work, Task finish) {
  if (parts == 1) return run(work, 0);
  Team team = {parts, work, finish};
  // Ask for all of PyTorch's threads even for fewer parts: OpenMP restarts threads when the count changes.
  if (open_mp.found())
    open_mp.parallel([](void* shared) { static_cast<Team*>(shared)->join(); }, &team, threads, 0);
  else
    team.share(0, 1);
  if (team.failure) std::rethrow_exception(team.failure);
}

bool use_threads_of(const char* library) {
#ifdef __ELF__
  // The dynamic linker binds `library` to the global scope before its own dependencies, so a runtime that
  // was preloaded is the one that it runs on.
  if (find_open_mp(RTLD_DEFAULT)) return true;
#endif
  void* const handle = dlopen(library, RTLD_LAZY);  // `dlsym` searches its dependencies too
  return handle && find_open_mp(handle);
}

}  // namespace fckan
