"""Faults in candidates on a real GPU, planted by a library that stands in front of NVRTC."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fusewright as fw

pytestmark = pytest.mark.skipif("cuda" not in fw.get_available_backends(), reason="needs an NVIDIA GPU")

# The hang ends by itself after about 5 s, which is longer than a search waits.
PLANTING_NVRTC = r"""
#include <dlfcn.h>
#include <atomic>
#include <string>
extern "C" int nvrtcCreateProgram(void* program, const char* text, const char* name, int, void*, void*) {
  static std::atomic<int> compiled;
  const char* plants[] = {"*(volatile int*)8 = 1;", "", "asm volatile(\"trap;\");",
                          "for (long long began = clock64(); clock64() - began < 10000000000;) {}"};
  std::string source = text;
  const auto head = source.find("Arguments arguments) {", source.find(" kernel_"));
  if (const int order = head == source.npos ? 4 : compiled++; order < 4) source.insert(head + 22, plants[order]);
  const auto real = (decltype(&nvrtcCreateProgram))dlsym(dlopen(REAL, RTLD_NOW), "nvrtcCreateProgram");
  return real(program, source.c_str(), name, 0, nullptr, nullptr);
}
"""

SEARCH = """
import fusewright as fw, numpy as np
graph = fw.new_kernel_graph()
graph.mark_output(graph.new_input((64, 1024), dtype=fw.float32) * 2)
kernel = graph.superoptimize("cuda", max_search_time=60)
print(kernel(np.ones((64, 1024), np.float32)).sum(), *(each.reason for each in kernel.report.rejected), sep="\\n")
"""


def loaded_nvrtc():
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((1,)) + 1)
    graph.superoptimize("cuda", max_search_time=0, use_cache=False)
    return next(word for word in Path("/proc/self/maps").read_text().split() if "/libnvrtc.so" in word)


def test_candidates_that_hang_or_fault_leave_the_card_to_the_caller(tmp_path):
    real, planting = loaded_nvrtc(), tmp_path / "planting.so"
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f'-DREAL="{real}"', "-o", planting, "-xc++", "-", "-xnone"]
    command += ["-Wl,--no-as-needed", real, f"-Wl,-rpath,{Path(real).parent}", "-ldl"]
    subprocess.run(command, input=PLANTING_NVRTC, text=True, check=True)
    environment = {**os.environ, "FUSEWRIGHT_NVRTC": str(planting)}
    done = subprocess.run([sys.executable, "-c", SEARCH], env=environment, capture_output=True, text=True, check=False)
    total, *reasons = done.stdout.splitlines() or pytest.fail(done.stderr)
    assert total == "131072.0"
    assert sum(reason.startswith("it faulted") for reason in reasons) == 2, reasons
    assert sum(reason.startswith("it hung") for reason in reasons) == 1, reasons
