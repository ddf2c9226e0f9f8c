"""`report.save_html` and `fusewright explain`."""

import html.parser
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import fusewright as fw
from fusewright.cli import main


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def graph():
    graph = fw.new_kernel_graph()
    q, k, v = (graph.new_input(dims, dtype=fw.float32) for dims in ((32, 16), (16, 256), (256, 16)))
    e = graph.exp(q @ k)
    graph.mark_output((e / graph.reduction(e, 1)) @ v)
    return graph


@pytest.fixture(scope="module")
def kernel(graph):
    return graph.superoptimize("cpu", max_search_time=0)


def test_a_page_has_every_step_and_source_and_loads_nothing(kernel, tmp_path):
    report = kernel.report
    report.save_html(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    forms = [report.program, *report.derivation_forms, report.form]
    assert len(set(forms)) == len(report.derivation) + 1 > 2
    assert all(each.name in each.source for each in report.kernels)
    for text in (*forms, *report.derivation, *report.checks, *(each.source for each in report.kernels), "matmul"):
        assert text.strip() in page.text
    assert page.tags.count("svg") == 3
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_a_kernel_knows_its_tensors_and_its_least_work():
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((3, 8), dtype=fw.float32) @ graph.new_input((8, 5), dtype=fw.float32))
    [each] = graph.superoptimize("cpu", max_search_time=0).report.kernels
    assert sorted(each.reads) == ["input 0: float32[3, 8]", "input 1: float32[8, 5]"]
    assert each.writes == ["output 0: float32[3, 5]"]
    assert (each.bytes, each.flops) == (4 * (24 + 40 + 15), 2 * 3 * 8 * 5 + 15)


def test_explain_takes_a_graph_or_a_saved_kernel(graph, kernel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph.to_json("graph.json")
    kernel.save("saved.fwk")
    assert main(["explain", "graph.json", "--backend", "cpu", "--budget", "0"]) == 0
    assert main(["explain", "saved.fwk", "-o", "other.html", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["written"] == ["other.html"]
    for name in ("graph.html", "other.html"):
        assert kernel.report.kernels[0].source.strip() in Page(Path(name).read_text()).text

    Path("saved.fwk").write_text(Path("saved.fwk").read_text()[:999])
    assert main(["explain", "saved.fwk"]) == 1
    assert "cut short" in capsys.readouterr().err


def test_explain_opens_the_oldest_saved_kernel(tmp_path):
    oldest = Path(__file__).parents[1] / "driver/version_1.fwk"
    assert main(["explain", str(oldest), "-o", str(tmp_path / "page.html")]) == 0
    assert "does not record this graph" in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_builds_the_whole_page(kernel, tmp_path):
    kernel.report.save_html(path := tmp_path / "page.html")
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}", *offline]
    no_bus = {**os.environ, "DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}
    command = ["chromium", *flags, "--dump-dom", path.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=no_bus)
    written, built = Page(path.read_text()), Page(done.stdout)
    assert [tag for tag in built.tags if tag not in ("head", "body", "tbody")] == written.tags
    assert built.text.split() == written.text.split()
