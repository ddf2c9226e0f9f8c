"""The snippets of the manual run. Those of one page share their names. Its command lines parse."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

import fusewright as fw
from fusewright.cli import _parser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(language):
    found = {page.stem: re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}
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


# The C++ snippets are fragments of the core. These are their surroundings, by page.
AROUND_CPP = {
    "api": '#include "graph/elementwise.cpp"\nnamespace fw { const Operator rows[] = {%s}; }',
    "moves": '#include "search/moves/moves.h"\n#include "search/moves/product.h"\nnamespace fw {%s}',
}


@pytest.mark.parametrize("code", snippets("cpp"))
def test_cpp_compiles(code, request):
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/src", f"-I{ROOT}/include", "-xc++", "-"]
    subprocess.run(command, input=AROUND_CPP[request.node.callspec.id] % code, text=True, check=True)


def command_lines():
    """Those that are indented, with their further lines, and those in running text that have arguments."""
    pattern = r"^    fusewright (.*(?:\n +\[.*)*)|`fusewright ([a-z]+\s[^`]*)`"
    found = {"".join(each) for page in PAGES for each in re.findall(pattern, page.read_text(), re.MULTILINE)}
    assert found
    return sorted(" ".join(line.split()) for line in found)


@pytest.mark.parametrize("line", command_lines())
def test_command_lines(line, capsys):
    """What a synopsis has in brackets need only be an option of that command."""
    required = re.sub(r"\[.*?\](\.\.\.)?| [#>] .*", "", line)
    words = ["1" if word in ("M", "N", "K") else word for word in shlex.split(required)]
    _parser().parse_args(words)
    with pytest.raises(SystemExit):
        _parser().parse_args([*words, "--help"])
    assert set(re.findall(r"\[(-[\w-]+)", line)) <= set(re.findall(r"-[\w-]+", capsys.readouterr().out))
