"""Which OpenMP runtime the native kernels run on. Only `csrc/runtime.cpp` is compiled."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "csrc"
RUNTIME = """
extern "C" {
int puts(const char*);
void GOMP_parallel(void (*body)(void*), void* shared, unsigned, unsigned) { puts(NAME), body(shared); }
void GOMP_barrier() {}
int omp_get_thread_num() { return 0; }
int omp_get_num_threads() { return 1; }
}
"""
PROGRAM = """
#include "runtime.cpp"
int main(int, char** arguments) {
  if (!fckan::use_threads_of(arguments[1])) return 1;
  fckan::run_tasks(2, 2, fckan::task([](int) {}), {});
}
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="needs Linux and a compiler")
def test_a_preloaded_runtime_comes_before_the_librarys_own(tmp_path):
    def build(name, source, *options):
        command = ["c++", "-std=c++17", "-xc++", "-", "-o", tmp_path / name, *options]
        subprocess.run(command, input=source, text=True, check=True)
        return str(tmp_path / name)

    own, other = (build(name, RUNTIME, "-shared", "-fPIC", f'-DNAME="{name}"') for name in ("own", "other"))
    program = build("program", PROGRAM, f"-I{SOURCES}", "-ldl")
    for preloaded, expected in (("", "own\n"), (other, "other\n")):
        environment = os.environ | {"LD_PRELOAD": preloaded}
        assert subprocess.check_output([program, own], env=environment, text=True) == expected
