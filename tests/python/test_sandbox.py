"""The life of the process in which candidates run. tests/driver/sandbox_test.cpp plants the faults."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, numpy as np, fusewright as fw
from pathlib import Path

def search(factor):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(5, dtype=fw.float32) * factor)
    kernel = graph.superoptimize("cpu", max_search_time=0)
    assert kernel(np.ones(5, np.float32))[0] == factor
    return kernel.report

def servers():
    found = set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            number, name, state, parent, *_ = path.read_text().split()
        except OSError:
            continue
        if (name, parent) == ("(fusewright)", str(os.getpid())) and state != "Z":
            found.add(int(number))
    return found
"""


@pytest.fixture
def start(tmp_path):
    variables = {
        "FUSEWRIGHT_CACHE_DIR": str(tmp_path / "cache"),
        "FUSEWRIGHT_CXX": str(Path(__file__).parents[1] / "driver/planting_compiler.sh"),
        "PLANTED_COMPILER": "c++",
        "PLANTS": str(tmp_path),
    }
    return lambda program: subprocess.Popen([sys.executable, "-c", PRELUDE + program], env=os.environ | variables)


def eventually(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def test_searches_share_one_process_but_for_a_forked_child_and_a_cache_hit_starts_none(start, tmp_path):
    (tmp_path / "3").write_text("__builtin_trap();\n")
    program = """
from concurrent.futures import ThreadPoolExecutor
search(2)
[first] = servers()
search(3)
assert servers() == {first}
if os.fork() == 0:
    assert search(2).from_cache and not servers()
    assert len(search(4).checks) == 3 and len(servers()) == 1
    os._exit(0)
assert os.wait()[1] == 0
with ThreadPoolExecutor(3) as pool:
    reports = list(pool.map(search, (5, 6, 7)))
assert [each.reason[:10] for report in reports for each in report.rejected] == ["it faulted"]
[second] = servers()
os.kill(second, signal.SIGKILL)
assert not search(8).rejected
"""
    assert start(program).wait() == 0


def test_a_hanging_candidate_does_not_outlive_a_killed_parent(start, tmp_path):
    (tmp_path / "0").write_text(
        f"""extern int process() asm("getpid"), make_folder(const char*, int) asm("mkdir");
        char name[999]; __builtin_sprintf(name, "{tmp_path}/running-%d", process()); make_folder(name, 0700);
        for (volatile int spin = 1; spin;) {{}}\n"""
    )
    parent = start("search(2)")
    eventually(lambda: any(tmp_path.glob("running-*")))
    parent.send_signal(signal.SIGKILL)
    parent.wait()
    [mark] = tmp_path.glob("running-*")
    # A process that has ended has no program, even if nobody reaps it.
    eventually(lambda: not Path("/proc", mark.name.removeprefix("running-"), "exe").exists())


def test_without_a_process_the_search_goes_on_and_says_why(start):
    program = """
for factor, program, words in (2, b"/absent", "cannot run /absent"), (3, b"/bin/false", "ended with status 1"):
    fw._core.set_server_command([program])
    note = search(factor).checks[-1]
    assert "NOT ISOLATED" in note and words in note, note
"""
    assert start(program).wait() == 0
