"""`previous_checkpoint` and `objectives`."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _checkpoint, _core

FIXTURE = Path(__file__).parent / "fixtures/checkpoint_v1.jsonl"
UNTIMED = {"backend": "cpu", "max_search_time": 0}
ONES = np.ones(5, np.float32)
# Prints the number of rows of each product, once its kernel has proved right. Those in its arguments get no search.
SEARCHES = """
import sys
import numpy as np
import fusewright as fw

search = fw._core.superoptimize
for rows in (8, 16, 24):
    fw._core.superoptimize = None if str(rows) in sys.argv else search
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((rows, 32), dtype=fw.float32) @ graph.new_input((32, 32), dtype=fw.float32))
    kernel = graph.superoptimize("cpu", None, 0.5, allow_library=False, use_cache=False, previous_checkpoint="saved")
    a, b = (np.random.default_rng(n).integers(9, size=(n, 32)).astype(np.float32) for n in (rows, 32))
    assert np.array_equal(kernel(a, b), a @ b)
    print(rows, flush=True)
"""


def scaled(factor):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(5, dtype=fw.float32) * factor)
    return graph


def records_in(path):
    return [json.loads(line) for line in path.read_text().strip().splitlines()]


def test_one_file_answers_each_of_its_finished_searches_and_survives_a_cut_line(tmp_path, monkeypatch):
    options = {**UNTIMED, "previous_checkpoint": (path := tmp_path / "new folder/saved")}
    scaled(2).superoptimize(**options)
    with path.open("a") as file:
        file.write("\n" + path.read_text().splitlines()[-1][:300])
    assert scaled(3).superoptimize(**options)(ONES)[0] == 3
    monkeypatch.delattr("fusewright._core.superoptimize")
    assert [scaled(factor).superoptimize(**options)(ONES)[0] for factor in (2, 3)] == [2, 3]
    with pytest.raises(AttributeError):  # An untimed result does not answer a search that has time.
        scaled(2).superoptimize(**options | {"max_search_time": 1})


def test_a_cut_header_and_a_full_temporary_folder_lose_nothing(tmp_path, monkeypatch):
    options = {**UNTIMED, "previous_checkpoint": (path := tmp_path / "saved")}
    path.write_text('\n{"format": "fusew')
    scaled(2).superoptimize(**options)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="did not get the result"):
        patch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
        assert scaled(3).superoptimize(**options)(ONES)[0] == 3
    monkeypatch.delattr("fusewright._core.superoptimize")
    assert scaled(2).superoptimize(**options)(ONES)[0] == 2


def test_an_interrupted_search_resumes_from_its_best_schedule(tmp_path, monkeypatch):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((48, 96), dtype=fw.float32) @ graph.new_input((96, 80), dtype=fw.float32))
    options = {"backend": "cpu", "allow_library": False, "use_cache": False, "previous_checkpoint": tmp_path / "saved"}
    add_timing, seen = _checkpoint.Checkpoint.add_timing, {}

    def second_is_best(self, kernel, schedule, _seconds):
        add_timing(self, kernel, schedule, seen.setdefault(schedule, 1 / (1 + len(seen))))
        if len(seen) == 2:
            raise OSError("stopped")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="stopped"):
        patch.setattr(_checkpoint.Checkpoint, "add_timing", second_is_best)
        graph.superoptimize(max_search_time=10, **options)
    assert [each["schedule"] for each in records_in(tmp_path / "saved")[1:]] == list(seen)
    first, second = (way.splitlines()[-1] for way in seen)
    assert graph.superoptimize(max_search_time=0, **options).report.kernels[0].schedule == second != first


def test_kills_lose_no_finished_search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed search leaves its compilers' folders behind.
    (path := tmp_path / "saved").touch()
    command, finished = [sys.executable, "-W", "error", "-c", SEARCHES], set()
    # Each run is killed as it writes its first timing, or its first result.
    for key in (b', "schedule":', b', "budget":', b', "schedule":', b', "budget":'):
        before, deadline = path.read_bytes().count(key), time.monotonic() + 120
        with subprocess.Popen([*command, *finished], stdout=subprocess.PIPE, text=True) as child:
            while path.read_bytes().count(key) == before and child.poll() is None and time.monotonic() < deadline:
                time.sleep(0.002)
            child.kill()
            finished.update(child.stdout.read().split())
        assert child.returncode in (0, -signal.SIGKILL)
    assert finished
    done = subprocess.run([*command, *finished], stdout=subprocess.PIPE, text=True, check=True, timeout=120)
    assert done.stdout.split() == ["8", "16", "24"]


def test_version_1_gives_its_timings_to_the_search(tmp_path, monkeypatch):
    header, *timings, _result = records_in(FIXTURE)
    assert header == {"format": "fusewright-checkpoint", "version": 1}
    monkeypatch.setattr(_checkpoint, "_digest", lambda _: timings[0]["search"])
    given = []
    monkeypatch.setattr(_core.Options, "add_timing", lambda _, *timing: given.append(timing))
    # Its result is of another program, and must not be taken for this one's.
    assert scaled(7).superoptimize(**UNTIMED, previous_checkpoint=shutil.copy(FIXTURE, tmp_path))(ONES)[0] == 7
    assert given == [(each["kernel"], each["schedule"], each["seconds"]) for each in timings]


def test_a_saved_kernel_serves_as_a_checkpoint(tmp_path, monkeypatch):
    scaled(2).superoptimize(**UNTIMED).save(tmp_path / "kernel")
    monkeypatch.delattr("fusewright._core.superoptimize")
    assert scaled(2).superoptimize(**UNTIMED, previous_checkpoint=tmp_path / "kernel")(ONES)[0] == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [("[]", "neither a checkpoint"), ('{"format": "fusewright-checkpoint", "version": 2}', "version 2")],
)
def test_a_file_that_cannot_serve_is_left_alone(text, words, tmp_path):
    (tmp_path / "saved").write_text(text)
    with pytest.warns(UserWarning, match=f"left as it is.*{words}"):
        assert scaled(3).superoptimize(**UNTIMED, previous_checkpoint=tmp_path / "saved")(ONES)[0] == 3
    assert (tmp_path / "saved").read_text() == text


@pytest.mark.parametrize(
    ("objectives", "kind", "words"),
    [
        ({"speed": 1}, ValueError, "latency, memory, energy"),
        ({"memory": -1}, ValueError, "0 or more"),
        ({"memory": 0}, ValueError, "above 0"),
        (["latency"], TypeError, "weights"),
    ],
)
def test_bad_objectives_are_named(objectives, kind, words):
    with pytest.raises(kind, match=words):
        scaled(2).superoptimize(objectives=objectives)
