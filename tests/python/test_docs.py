"""The snippets of the manual run. Those of one page share their names."""

import re
from pathlib import Path

import pytest

import fusewright as fw

ROOT = Path(__file__).parents[2]


def snippets(language):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    found = {page.stem: re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in pages}
    assert any(found.values())
    return [pytest.param("\n".join(blocks), id=page) for page, blocks in found.items() if blocks]


@pytest.mark.parametrize("code", snippets("python"))
def test_python(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "torch" in code:
        torch = pytest.importorskip("torch")
        pytest.importorskip("fusewright.torch_backend")
        torch.compiler.reset()
    if '"triton"' in code:
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    exec(code, {})


@pytest.mark.parametrize("text", snippets("json"))
def test_graph_files(text, tmp_path):
    (tmp_path / "graph.json").write_text(text)
    assert fw.load_graph(tmp_path / "graph.json").outputs
