"""A search's progress on standard error."""

from __future__ import annotations

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fusewright import _core
from fusewright._units import duration


class Display:
    """One live line on a terminal. Elsewhere, one line for each stage."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            # Redrawing competes with the kernels that are being timed.
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        # The total stays above what is done, since rich stops the clock of a finished task.
        self._task = self._progress.add_task("starting", total=101, detail="")
        self._stages: set[str] = set()

    def __enter__(self) -> Display:
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def update(self, stage: str, done: int, total: int, best_seconds: float) -> None:
        details = [f"{done}/{total}"] if total else []
        if best_seconds:
            details.append(f"best {duration(best_seconds)}")
        percent = min(100 * done / total, 100) if total else 0
        self._progress.update(self._task, description=stage, completed=percent, detail=", ".join(details))
        if not self._console.is_terminal and stage not in self._stages:
            self._console.print(f"fusewright: {stage}")
        self._stages.add(stage)

    def summarize(self, report: _core.Report) -> None:
        count = len(report.kernels)
        parts = [f"{count} kernel{'' if count == 1 else 's'} for {report.device}"]
        if report.measured_seconds:
            parts.append(f"{duration(report.measured_seconds)} a call")
        parts.append("from the cache" if report.from_cache else report.stop_reason)
        self._console.print(f"fusewright: {', '.join(parts)}", soft_wrap=True)
