"""Runs functions in a second process, so that a crash, a hang or a broken CUDA context costs only one row."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class WorkerError(RuntimeError):
    """The function raised, crashed or ran out of time."""


def one_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {' '.join(lines[:2])[:300]}"


class Worker:
    """Keeps its process from call to call, and starts a new one after a failure."""

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, function: Callable[..., _Result], *args: Any, timeout_seconds: float) -> _Result:
        process, connection = self._running or self._start()
        result: _Result
        try:
            connection.send((function, args))
            if connection.poll(timeout_seconds):
                result, failure = connection.recv()
            else:
                failure = f"no result within {timeout_seconds:.0f} s"
        except (EOFError, ConnectionError):
            process.join()
            failure = f"the process ended with status {process.exitcode}"
        if failure:
            self.close(grace_seconds=0)
            raise WorkerError(failure)
        return result

    def close(self, grace_seconds: float = 3) -> None:
        """An idle process ends by itself, and cleans up after its libraries."""
        if self._running:
            process, connection = self._running
            connection.close()
            process.join(grace_seconds)
            process.kill()
            process.join()
            self._running = None

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        process.start()
        theirs.close()
        self._running = (process, ours)
        return self._running


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    os.dup2(2, 1)  # So is standard output, which may be JSON.
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send((function(*args), None))
        except BrokenPipeError:
            return
        except Exception as error:
            connection.send((None, one_line(error)))
