"""`executor="ray"`, on a real cluster of one node on the loopback address."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

import fusewright as fw
from fusewright import _ray

# It starts the cluster. Workers get a cache of their own, as they would on another machine.
CLUSTER = """
import os, sys
import ray
from ray._private.node import Node
from fusewright.cli import main

# This process would ask clouds' metadata addresses where it runs, even with usage reports off.
Node.start_api_server = lambda *args, **keywords: None
own, os.environ["FUSEWRIGHT_CACHE_DIR"] = os.environ["FUSEWRIGHT_CACHE_DIR"], os.path.abspath("workers' cache")
cluster = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20)
os.environ["FUSEWRIGHT_CACHE_DIR"] = own
"""
COMMAND = """
sys.exit(main(["optimize", *sys.argv[1:], "--ray", cluster.address_info["address"]]))
"""
# Each of two operators is a region. The searches are real, but the second model's never get the cluster's cores.
MODEL = """
import signal, threading, time
import torch
import fusewright as fw
import fusewright.torch_backend

def run(x):
    options = {"executor": "ray", "max_search_time": 2.5, "fuse": False, "strict": True}
    return torch.compile(lambda t: t.exp().tanh(), backend="fusewright", options=options, dynamic=False)(x)

torch.testing.assert_close(run(x := torch.randn(64)), x.exp().tanh())
assert [each.report.measured_seconds > 0 for each in fw.last_report().regions] == [True, True]

def interrupt():
    while len(fw._ray._pending) < 2:
        time.sleep(0.01)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

holder = ray.remote(num_cpus=2)(type("Holder", (), {"start": lambda self: None})).remote()
ray.get(holder.start.remote())
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
try:
    run(torch.randn(32))
except KeyboardInterrupt:
    print("searches left:", len(fw._ray._pending))
ray.kill(holder)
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

    assert [each["written"] for each in output_of(["-c", CLUSTER + COMMAND], "-o", "out")] == [
        ["out/g5.fwk"],
        ["out/g6.fwk"],
    ]
    assert (tmp_path / "killed").exists()
    assert len(list((tmp_path / "workers' cache/kernels").iterdir())) == 2
    assert fw.load(tmp_path / "out/g6.fwk").inputs[0].shape == (6,)
    assert [each["report"]["from_cache"] for each in output_of(["-m", "fusewright", "optimize"])] == [True, True]


@pytest.mark.skipif(not (find_spec("ray") and find_spec("torch")), reason="needs Ray and PyTorch")
def test_workers_time_a_models_regions_and_ctrl_c_cancels_them(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray to the loopback address, on Linux too.
    command = [sys.executable, "-c", CLUSTER + MODEL]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "searches left: 0" in done.stdout
    assert len(list((tmp_path / "workers' cache/kernels").iterdir())) == 2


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
