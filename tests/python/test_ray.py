"""`executor="ray"`, on a real cluster of one node on the loopback address."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

import fusewright as fw
from fusewright import _ray

# It starts the cluster and runs the command. Workers get a cache of their own, as they would on another machine.
SCRIPT = """
import os, sys
import ray
from ray._private.node import Node
from fusewright.cli import main

# This process would ask clouds' metadata addresses where it runs, even with usage reports off.
Node.start_api_server = lambda *args, **keywords: None
own, os.environ["FUSEWRIGHT_CACHE_DIR"] = os.environ["FUSEWRIGHT_CACHE_DIR"], os.path.abspath("workers' cache")
cluster = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20)
os.environ["FUSEWRIGHT_CACHE_DIR"] = own
sys.exit(main(["optimize", *sys.argv[1:], "--ray", cluster.address_info["address"]]))
"""
# The first time that a worker compiles, it dies.
COMPILER = """#!/bin/sh
if grep -qa ^ray:: /proc/$PPID/cmdline && mkdir "{folder}/killed" 2>/dev/null; then kill -9 $PPID; exit 1; fi
exec {compiler} "$@"
"""


def scaled(size):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(size, dtype=fw.float32) * 3)
    return graph


@pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")
def test_searches_survive_a_killed_worker_and_land_in_the_cache(tmp_path, monkeypatch):
    (compiler := tmp_path / "c++").write_text(COMPILER.format(folder=tmp_path, compiler=os.environ.get("CXX", "g++")))
    compiler.chmod(0o755)
    monkeypatch.setenv("FUSEWRIGHT_CXX", str(compiler))
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray to the loopback address, on Linux too.
    for size in (5, 6):
        scaled(size).to_json(tmp_path / f"g{size}.json")

    def output_of(program, *arguments):
        command = [sys.executable, *program, "g5.json", "g6.json", "--backend", "cpu", "--budget", "0", *arguments]
        done = subprocess.run([*command, "--json"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    assert [each["written"] for each in output_of(["-c", SCRIPT], "-o", "out")] == [["out/g5.fwk"], ["out/g6.fwk"]]
    assert (tmp_path / "killed").exists()
    assert len(list((tmp_path / "workers' cache/kernels").iterdir())) == 2
    assert fw.load(tmp_path / "out/g6.fwk").inputs[0].shape == (6,)
    assert [each["report"]["from_cache"] for each in output_of(["-m", "fusewright", "optimize"])] == [True, True]


def test_a_search_has_a_gpu_or_a_node_to_itself():
    nodes = [{"CPU": 4.0}, {"CPU": 64.0, "GPU": 8.0}, {"memory": 1.0}]
    assert _ray._resources(nodes, "cuda") == {"num_gpus": 1, "num_cpus": 8}
    assert _ray._resources(nodes, "cpu") == {"num_cpus": 4}
    with pytest.raises(RuntimeError, match="needs a GPU"):
        _ray._resources(nodes[:1], "cuda")


def test_the_cache_answers_before_ray_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r"fusewright\[ray\]"):
        scaled(7).superoptimize("cpu", max_search_time=0, executor="ray")
    scaled(7).superoptimize("cpu", max_search_time=0)
    assert scaled(7).superoptimize("cpu", max_search_time=0, executor="ray").report.from_cache
    with pytest.raises(ValueError, match="'threads' or 'ray'"):
        scaled(7).superoptimize(executor="dask")
