// Threads and scratch memory, which do not depend on the instruction set.
#pragma once

#include <cstddef>

#include "fckan.h"

namespace fckan {

// Uninitialised memory, aligned to a cache line, that lives as long as this object. Each thread keeps
// what it used for its next call, so a steady step takes no page faults. Destroy in reverse order.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

 protected:
  void* data_;

 private:
  void* stack_;  // of the thread that made it
};

template <class T>
struct Buffer : Scratch {
  explicit Buffer(Index count) : Scratch(count * sizeof(T)) {}
  operator T*() const { return static_cast<T*>(data_); }
};

struct Task {
  const void* closure;
  void (*call)(const void* closure, int part);
};

template <class Body>
Task task(const Body& body) {
  return {&body, [](const void* closure, int part) { (*static_cast<const Body*>(closure))(part); }};
}

// Run on the OpenMP runtime that the shared `library` is or depends on, so that the process has one pool of
// threads whatever compiled the kernels. Until then, or if it has none, parts run one after another.
bool use_threads_of(const char* library);

// `finish` may be empty.
void run_tasks(int parts, int threads, Task work, Task finish);

// Call `work(part)` for each part and, once all are done and if it `finishes`, `finish(part)`, in one
// parallel region and with denormals flushed to zero. A single part runs on the calling thread, and has
// nothing to finish.
template <class Work, class Finish>
void parallel(int parts, int threads, const Work& work, bool finishes, const Finish& finish) {
  run_tasks(parts, threads, task(work), finishes ? task(finish) : Task{});
}

}  // namespace fckan
