"""Seeded damage to the files that Python reads, sizes past the limits, and names that look like code.

FUSEWRIGHT_LARGE_TESTS=1 makes twenty times as many trials.
"""

import copy
import hashlib
import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _checkpoint, _core, _search, quant, tiling
from fusewright.cli import main

TESTS = Path(__file__).parents[1]
TRIALS = 4000 if os.environ.get("FUSEWRIGHT_LARGE_TESTS") == "1" else 200
NUMBERS = [0, 1, -1, 2, 7, 2**31, 2**40, 2**63 - 1, -(2**63), 2**64, 10**400, 0.5, 1e308]
ODD_VALUES = [*NUMBERS, None, True, "", "%0", "nan", "é\0", [], [[]], [1] * 9, {}, {"name": "n", "max": 3}]
HOSTILE = "\"'*/</pre></text><script>alert(1)</script>$(touch x)`touch x`\n#error {}%s\\"


def damaged_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, source = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        pieces = [b"", chance.randbytes(1), data[source : source + 12], str(chance.choice(NUMBERS)).encode()]
        data[at : at + chance.choice([0, 1, 1, 8])] = chance.choice(pieces)
    return bytes(data)


def damaged_words(data, chance):
    """Keeps the syntax, so that the damage reaches what lies behind the parser."""
    word = chance.choice(list(re.finditer(rb"\d+", data)))
    return data[: word.start()] + str(chance.choice(NUMBERS)).encode() + data[word.end() :]


def damaged_tree(tree, chance):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    tree = copy.deepcopy(tree)
    (node, key), (other, other_key) = chance.sample(list(places(tree)), 2)
    if chance.random() < 0.15:
        del node[key]
    else:
        node[key] = copy.deepcopy(chance.choice([other[other_key], chance.choice(ODD_VALUES)]))
    return tree


def read_or_refused(path, damage, read):
    """Any other exception fails the test, and the file that caused it stays."""
    refused = 0
    for seed in range(TRIALS):
        path.write_bytes(damage(random.Random(seed)))
        try:
            read(path)
        except ValueError as error:
            assert 0 < len(str(error)) < 5000, seed
            refused += 1
    assert 0 < refused < TRIALS


def either(data, chance):
    if chance.random() < 0.3:
        return damaged_bytes(data, chance)
    return json.dumps(damaged_tree(json.loads(data), chance)).encode()


@pytest.mark.parametrize("version", [1, 2])
def test_graphs(tmp_path, version):
    def read(path):
        graph = fw.load_graph(path)
        graph.to_json(tmp_path / "again")
        assert fw.load_graph(tmp_path / "again")._program == graph._program

    data = (TESTS / f"graph/fixtures/graph_v{version}.json").read_bytes()
    read_or_refused(tmp_path / "graph", lambda chance: either(data, chance), read)


def sealed(document):
    compact = json.dumps(document["contents"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return json.dumps(document | {"sha256": hashlib.sha256(compact.encode()).hexdigest()}).encode()


@pytest.mark.parametrize("version", [2, 3])
def test_saved_kernels_with_a_right_checksum(tmp_path, version):
    data = (TESTS / f"driver/version_{version}.fwk").read_bytes()
    document = json.loads(data)

    def damage(chance):
        if chance.random() < 0.2:
            return damaged_bytes(data, chance)
        return sealed(document | {"contents": damaged_tree(document["contents"], chance)})

    read_or_refused(tmp_path / "kernel", damage, lambda path: _core.saved_report(path).save_html(tmp_path / "page"))


def test_checkpoints_of_searches(tmp_path):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(5, dtype=fw.float32) * 2)
    path = tmp_path / "checkpoint"

    def opened():
        return _checkpoint.Checkpoint(path, graph, _search.options_for("cpu", None, 0, 0))

    data = (TESTS / "python/fixtures/checkpoint_v1.jsonl").read_text()
    lines = re.sub(r'(?<="search": ")\w+', opened()._search, data).encode().splitlines()

    def damage(chance):
        chosen = chance.randrange(len(lines))
        return b"\n".join(either(line, chance) if i == chosen else line for i, line in enumerate(lines))

    def read(_path):
        checkpoint = opened()
        assert checkpoint.result() is None  # Its result is of another program.
        checkpoint.resume()
        if checkpoint.problem:
            raise ValueError(checkpoint.problem)

    read_or_refused(path, damage, read)


@pytest.mark.parametrize("part", ["header", "config"])
def test_checkpoints_of_weights(tmp_path, part):
    shapes = {"qweight": ("I32", [8, 8]), "qzeros": ("I32", [2, 1]), "scales": ("F32", [2, 8])}
    header, end = {}, 0
    for name, (dtype, shape) in shapes.items():
        header[f"a.{name}"] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [end, end := end + 4 * shape[0] * shape[1]],
        }
    config = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False}}
    texts = {"header": json.dumps(header).encode(), "config": json.dumps(config).encode()}

    def read(path):
        now = texts | {part: path.read_bytes()}
        (tmp_path / "config.json").write_bytes(now["config"])
        (tmp_path / "a.safetensors").write_bytes(len(now["header"]).to_bytes(8, "little") + now["header"] + bytes(end))
        dict(quant.load(tmp_path))

    read_or_refused(tmp_path / "damaged", lambda chance: either(texts[part], chance), read)


def test_chips_are_modelled_or_refused(tmp_path):
    def read(path):
        assert 0 < tiling.predict_gemm(tiling.load_chip(path), m=32, n=32, k=32, dtype="float16") < np.inf

    data = (TESTS / "chip/fixtures/version_1.chip").read_bytes()
    read_or_refused(
        tmp_path / "a.chip", lambda chance: chance.choice([damaged_bytes, damaged_words])(data, chance), read
    )


def whole_trace(path):
    trace = tiling.read_trace(path)
    if trace.problems:
        raise ValueError(trace.problems[0].reason)
    return trace


def test_traces_are_simulated_or_refused(tmp_path):
    def read(path):
        tiling.simulate(whole_trace(path), "xpu")

    data = (TESTS / "chip/fixtures/trace.txt").read_bytes()
    read_or_refused(
        tmp_path / "trace", lambda chance: chance.choice([damaged_bytes, damaged_words])(data, chance), read
    )


READERS = {"graph": fw.load_graph, "kernel": fw.load, "chip": tiling.load_chip, "trace": whole_trace}


@pytest.mark.parametrize("kind", READERS)
def test_deep_nesting_and_huge_files_are_refused(tmp_path, kind):
    path = tmp_path / "file"
    for opening in ("[", '{"nodes":', "list{"):
        path.write_text(("%1:<f32> = a.b::c(" if opening == "list{" else "") + opening * 100_000)
        with pytest.raises(ValueError):
            READERS[kind](path)
    os.truncate(path, 1 << 36)  # It takes no room, and could not be read.
    with pytest.raises(ValueError, match=r"MiB|larger|limit"):
        READERS[kind](path)


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="ASCII letters"):
        fw.Dim(HOSTILE, 2)
    nodes = [
        {"id": f"%{HOSTILE}", "op": "input", "dims": [{"name": "__LINE__", "max": 1}, 3], "dtype": "float32"},
        {"id": "%y", "op": "neg", "t": f"%{HOSTILE}"},
    ]
    (folder := tmp_path / HOSTILE.replace("/", "")).mkdir()
    for variable in ("TMPDIR", "FUSEWRIGHT_CACHE_DIR"):
        monkeypatch.setenv(variable, str(folder))
    source = folder / "<img src=x>.json"
    source.write_text(
        json.dumps({"format": "fusewright-graph", "version": 2, "nodes": nodes, "outputs": [{"tensor": "%y"}]})
    )
    graph = fw.load_graph(source)
    for target in ("cpu", "sm_90a", "triton"):
        assert not re.search("alert|__LINE__", fw.emit(graph, target))
    kernel = graph.superoptimize("cpu", max_search_time=0)
    assert kernel(np.ones((1, 3), np.float32)).tolist() == [[-1, -1, -1]]
    assert not (tmp_path / "x").exists()

    def hostile(node):
        if isinstance(node, dict):
            return {key: hostile(value) for key, value in node.items()}
        return (
            [hostile(each) for each in node]
            if isinstance(node, list)
            else node + HOSTILE
            if isinstance(node, str)
            else node
        )

    kernel.save(source)
    document = json.loads(source.read_text())
    document["contents"]["report"] = hostile(document["contents"]["report"])
    source.write_bytes(sealed(document))
    assert main(["explain", str(source), "-o", "page.html"]) == 0
    page = Path("page.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<img", page)
