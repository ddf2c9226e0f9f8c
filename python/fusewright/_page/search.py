"""What a page says of one search."""

from __future__ import annotations

import re

from fusewright._core import KernelReport, Report
from fusewright._units import duration, scaled

from .flow import Box, flow
from .markup import beside, bullets, code, figures, fold, paragraph, section, table
from .roofline import roofline


def headline(report: Report) -> str:
    operators = sum(not box.is_tensor for box in _written_boxes(report.graph))
    before = f"{_counted(operators, 'operator')} as " if operators else ""
    return f"{before}{_counted(len(report.kernels), 'kernel')} on {report.device}"


def sections(report: Report, level: int) -> str:
    plot = roofline([("the whole program", report)])
    graphs = beside(
        section(level + 1, "Before", flow(_written_boxes(report.graph)), fold("As text", code(report.graph))),
        section(level + 1, "After", flow(_emitted_boxes(report)), bullets(report.structure)),
    )
    return "\n".join(
        [
            figures(_summary(report)),
            section(level, "Graph", graphs),
            section(level, "Derivation", *_steps(report, level + 1)),
            section(level, "Kernels", *(_kernel(each, level + 1) for each in report.kernels)),
            section(level, "Roofline", plot) if plot else "",
            section(level, "Checks", bullets(report.checks)),
            section(level, "Search", *_account(report)),
        ]
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _floor_seconds(kernel: KernelReport) -> float:
    return max(kernel.memory_seconds, kernel.arithmetic_seconds)


def _summary(report: Report) -> dict[str, str]:
    return {
        "a call, measured": duration(report.measured_seconds) if report.measured_seconds else "not timed",
        "a call, modelled": duration(sum(each.modelled_seconds for each in report.kernels)),
        "floor, modelled": duration(sum(map(_floor_seconds, report.kernels))),
        "intermediate tensors": scaled(report.temporary_bytes, "B"),
        "error against float64": f"{report.error:.1e}",
        "back end": report.backend,
    }


def _written_boxes(graph: str) -> list[Box]:
    """From the lines of `Graph::to_string`."""
    boxes: list[Box] = []
    types: dict[str, str] = {}
    inputs = outputs = 0
    for line in graph.splitlines():
        if node := re.fullmatch(r"(%\d+) = ((\w+)\(.*|.*): (.*)", line):
            label, call, operator, types[label] = node.groups()
            title = operator or f"{call.partition(' with ')[0]} {inputs}"
            inputs += not operator
            boxes.append(Box(label, title, types[label], line, re.findall(r"%\d+", call), is_tensor=not operator))
        elif output := re.match(r"output (%\d+)", line):
            name = f"output {outputs}"
            boxes.append(Box(name, name, types.get(output[1], ""), line, [output[1]], is_tensor=True))
            outputs += 1
    return boxes


def _emitted_boxes(report: Report) -> list[Box]:
    boxes: list[Box] = []
    # A tensor that is updated in place has a box for each of its states.
    latest: dict[str, str] = {}

    def add_tensor(label: str, sources: list[str]) -> None:
        name, _, kind = label.partition(": ")
        latest[name] = str(len(boxes))
        boxes.append(Box(latest[name], name, kind, label, sources, is_tensor=True))

    for kernel in report.kernels:
        names = [label.partition(": ")[0] for label in kernel.reads]
        for name, label in zip(names, kernel.reads, strict=True):
            if name not in latest:
                add_tensor(label, [])
        key = str(len(boxes))
        boxes.append(Box(key, kernel.name, kernel.origin, kernel.schedule, [latest[name] for name in names]))
        for label in kernel.writes:
            add_tensor(label, [key])
    return boxes


def _steps(report: Report, level: int) -> list[str]:
    steps = [section(level, "As written", code(report.program))]
    moves = report.derivation
    if not moves:
        return [*steps, paragraph("No move was applied: the algebra is as written.")]
    # A kernel that an older version saved has only its last form.
    has_all = len(report.derivation_forms) == len(moves) - 1
    titles = [f"{number}. {move}" for number, move in enumerate(moves, 1)]
    forms = [*report.derivation_forms, report.form] if has_all else [report.form]
    before = report.program
    for title, form in zip(titles if has_all else [", ".join(titles)], forms, strict=True):
        steps.append(section(level, title, code(form, set(form.splitlines()) - set(before.splitlines()))))
        before = form
    return [paragraph("Each move is an identity. The lines that it changes are marked."), *steps]


def _kernel(kernel: KernelReport, level: int) -> str:
    limit = "memory" if kernel.memory_seconds >= kernel.arithmetic_seconds else "arithmetic"
    work = f"{scaled(kernel.bytes, 'B')} and {scaled(kernel.flops, 'FLOP')}"
    facts = [
        ("Schedule", kernel.schedule),
        ("Contractions", "; ".join(kernel.contractions)),
        ("Time, modelled", duration(kernel.modelled_seconds)),
        ("Floor, modelled", f"{duration(_floor_seconds(kernel))}, set by {limit}: {work}" if kernel.bytes else ""),
    ]
    texts = (("Tile program", kernel.tile_program), ("Source", kernel.source))
    folds = (fold(f"{title}, {_counted(len(text.splitlines()), 'line')}", code(text)) for title, text in texts if text)
    return section(level, f"{kernel.name} ({kernel.origin})", table((), [each for each in facts if each[1]]), *folds)


def _account(report: Report) -> list[str]:
    tried = [_counted(report.forms, "form"), _counted(report.plans, "plan"), _counted(report.candidates, "candidate")]
    stages = {
        "searching": report.search_seconds,
        "compiling": report.compile_seconds,
        "verifying": report.verify_seconds,
        "timing": report.tune_seconds,
    }
    facts = [
        ("Tried", ", ".join(tried)),
        ("Time", ", ".join(f"{name} {duration(seconds)}" for name, seconds in stages.items() if seconds)),
        ("Stopped", report.stop_reason + " (from the cache)" * report.from_cache),
    ]
    rejected = table(("Candidate", "Why"), [(each.candidate, each.reason) for each in report.rejected])
    return [table((), facts), fold(f"{len(report.rejected)} rejected", rejected) if report.rejected else ""]
