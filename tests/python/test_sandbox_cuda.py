"""Faults in candidates on a real GPU, planted by a library that stands in front of NVRTC."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fusewright as fw

pytestmark = pytest.mark.skipif("cuda" not in fw.get_available_backends(), reason="needs an NVIDIA GPU")

# Kernels compile in any order, so the plant goes by the source: into the model's first choice, or into one other.
PLANTING_NVRTC = r"""
#include <dlfcn.h>
#include <atomic>
#include <cstdlib>
#include <string>
extern "C" int nvrtcCreateProgram(void* program, const char* text, const char* name, int, void*, void*) {
  static std::atomic<bool> is_planted;
  std::string source = text;
  const auto head = source.find("Arguments arguments) {", source.find(" kernel_"));
  const bool is_first = source.find(getenv("FIRST_CHOICE")) != source.npos;
  if (head != source.npos && is_first == (*getenv("IN_FIRST_CHOICE") == '1') && !is_planted.exchange(true))
    source.insert(head + 22, getenv("PLANT"));
  const auto real = (decltype(&nvrtcCreateProgram))dlsym(dlopen(REAL, RTLD_NOW), "nvrtcCreateProgram");
  return real(program, source.c_str(), name, 0, nullptr, nullptr);
}
"""

# It ends by itself after about half a minute, which is much longer than a search waits.
HANG = "for (long long began = clock64(); clock64() - began < 60000000000;) {}"

SEARCH = """
import os, torch, fusewright as fw
graph = fw.new_kernel_graph()
graph.mark_output(graph.new_input((64, 1024), dtype=fw.float32) * 2)
untimed = graph.superoptimize("cuda", max_search_time=0, use_cache=False)
os.environ["FIRST_CHOICE"] = untimed.source[untimed.source.rindex("FW_KERNEL(") :].strip()
os.environ["IN_FIRST_CHOICE"] = os.environ["WHERE"]
x = torch.ones(64, 1024, device="cuda")
kernel = graph.superoptimize("cuda", max_search_time=30, use_cache=False)
assert torch.equal(kernel(x), 2 * x) and torch.equal(untimed(x), 2 * x)
print(*(each.reason for each in kernel.report.rejected), sep="\\n")
"""


@pytest.fixture(scope="module")
def planting(tmp_path_factory):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((1,)) + 1)
    graph.superoptimize("cuda", max_search_time=0, use_cache=False)
    real = next(word for word in Path("/proc/self/maps").read_text().split() if "/libnvrtc.so" in word)
    library = tmp_path_factory.mktemp("nvrtc") / "planting.so"
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f'-DREAL="{real}"', "-o", library, "-xc++", "-", "-xnone"]
    command += ["-Wl,--no-as-needed", real, f"-Wl,-rpath,{Path(real).parent}", "-ldl"]
    subprocess.run(command, input=PLANTING_NVRTC, text=True, check=True)
    return str(library)


@pytest.mark.parametrize(
    ("plant", "in_first_choice", "reason"),
    [
        (HANG, False, "it hung"),
        (HANG, True, "it hung"),
        ('asm volatile("trap;");', False, "it faulted"),
        ('asm volatile("st.global.u32 [%0], 1;" : : "l"(8LL));', True, "it faulted"),
    ],
    ids=["later hang", "first hang", "later trap", "first bad store"],
)
def test_a_candidate_that_hangs_or_faults_leaves_the_card_to_the_caller(planting, plant, in_first_choice, reason):
    variables = {"FUSEWRIGHT_NVRTC": planting, "PLANT": plant, "WHERE": str(int(in_first_choice))}
    variables |= {"FIRST_CHOICE": "no source has this", "IN_FIRST_CHOICE": "1"}
    command = [sys.executable, "-c", SEARCH]
    said = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert sum(line.startswith(reason) for line in said.splitlines()) == 1, said
