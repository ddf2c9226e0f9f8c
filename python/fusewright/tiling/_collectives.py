"""Collectives, as programs of sends, receives, copies and reductions."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fusewright import _core

from ._chip import ChipLike, load_chip
from ._workload import Workload, integer, native_workload


class Buffer(enum.Enum):
    INPUT = 0
    OUTPUT = 1
    SCRATCH = 2


class Address(NamedTuple):
    """A place in one of a rank's buffers, in bytes."""

    buffer: Buffer = Buffer.INPUT
    offset: int = 0


_NOWHERE = Address()


class PrimitiveKind(enum.Enum):
    SEND = 0
    RECV = 1
    COPY = 2
    REDUCE = 3
    COMPUTE = 4


@dataclass(frozen=True, slots=True)
class Primitive:
    """A send has no target and a receive no source. A reduction adds its source to its target."""

    kind: PrimitiveKind
    nbytes: int
    source: Address = _NOWHERE
    target: Address = _NOWHERE
    peer: int = 0
    seconds: float = 0.0


class CollectiveSchedule:
    """One program for each rank, with the modelled time until the last has finished.

    `sent_bytes` and `buffer_bytes` are the most of any rank. `serial_seconds` is set for an all-gather with a GEMM: it
    is the time of the one and then the other.
    """

    def __init__(self, native: Any, serial_seconds: float | None = None) -> None:
        self._native = native
        facts = native.facts()
        self.algorithm: str = facts["algorithm"]
        self.seconds: float = facts["seconds"]
        self.energy_joules: float = facts["energy_joules"]
        self.sent_bytes: int = facts["sent_bytes"]
        self.buffer_bytes: dict[Buffer, int] = dict(zip(Buffer, facts["buffer_bytes"], strict=True))
        self.serial_seconds = serial_seconds

    @cached_property
    def programs(self) -> list[list[Primitive]]:
        def primitive(fields: dict[str, Any]) -> Primitive:
            source, target = (Address(Buffer(at[0]), at[1]) for at in (fields.pop("source"), fields.pop("target")))
            return Primitive(PrimitiveKind(fields.pop("kind")), source=source, target=target, **fields)

        return [[primitive(fields) for fields in program] for program in self._native.programs()]

    def __repr__(self) -> str:
        return f"<CollectiveSchedule {self.algorithm}: {self.seconds * 1e6:.1f} us, modelled>"


class _Ranks:
    def __init__(self, config: ChipLike, ranks: int, topology: str | None = None) -> None:
        """`topology` is "ring", "mesh" or "switch". It puts just these ranks on such links, in place of the chip's."""
        self.config = load_chip(config)
        self.ranks = integer(ranks, "ranks")
        if topology is not None:
            self.config = self.config.replace({"link.topology": topology, "link.chips": max(self.ranks, 2)})


class SimpleProtoPrimitives(_Ranks):
    """Builds a collective of your own. An address is a Buffer and an offset, and sizes are in bytes.

    A send does not wait. A receive waits for the oldest send from its peer that has not been received.
    """

    @cached_property
    def _programs(self) -> dict[int, list[Primitive]]:
        return {}

    def send(self, rank: int, peer: int, source: tuple[Buffer, int], nbytes: int) -> None:
        self._add(rank, PrimitiveKind.SEND, nbytes, source, _NOWHERE, peer)

    def recv(self, rank: int, peer: int, target: tuple[Buffer, int], nbytes: int) -> None:
        self._add(rank, PrimitiveKind.RECV, nbytes, _NOWHERE, target, peer)

    def copy(self, rank: int, source: tuple[Buffer, int], target: tuple[Buffer, int], nbytes: int) -> None:
        self._add(rank, PrimitiveKind.COPY, nbytes, source, target)

    def reduce(self, rank: int, source: tuple[Buffer, int], target: tuple[Buffer, int], nbytes: int) -> None:
        """Adds the source to the target."""
        self._add(rank, PrimitiveKind.REDUCE, nbytes, source, target)

    def compute(self, rank: int, seconds: float) -> None:
        """Keeps the rank busy, while what it has sent goes on travelling."""
        self._add(rank, PrimitiveKind.COMPUTE, 0, _NOWHERE, _NOWHERE, seconds=float(seconds))

    def schedule(self) -> CollectiveSchedule:
        """Raises ValueError for a send that no link can carry, one that is never received, or a deadlock."""
        if not 1 <= self.ranks <= 2**16:
            raise ValueError(f"collective: there cannot be {self.ranks} ranks")
        programs = [self._programs.get(rank, []) for rank in range(self.ranks)]
        return CollectiveSchedule(_core.tiling.time_programs(self.config._native, programs))

    def _add(
        self, rank: int, kind: PrimitiveKind, nbytes: int, source: Any, target: Any, peer: int = 0, seconds: float = 0.0
    ) -> None:
        if not 0 <= integer(rank, "rank") < self.ranks:
            raise ValueError(f"collective: {rank} is not one of {self.ranks} ranks")
        source, target = (Address(Buffer(buffer), integer(offset, "an offset")) for buffer, offset in (source, target))
        step = Primitive(kind, integer(nbytes, "nbytes"), source, target, integer(peer, "peer"), seconds)
        self._programs.setdefault(rank, []).append(step)


class EcclPrimitives(_Ranks):
    """The usual collectives. `nbytes` is the whole buffer, not one rank's share, and the keywords are `schedule`'s."""

    def schedule(
        self, collective: str, nbytes: int, *, algorithm: str = "usual", element_bytes: int = 2, root: int = 0
    ) -> CollectiveSchedule:
        """`algorithm` is "ring", "direct", or "usual": the one that libraries use on the topology."""
        size, element = integer(nbytes, "nbytes"), integer(element_bytes, "element_bytes")
        return CollectiveSchedule(
            _core.tiling.schedule_collective(
                self.config._native, str(collective), self.ranks, size, str(algorithm), element, integer(root, "root")
            )
        )

    def all_reduce(self, nbytes: int, **options: Any) -> CollectiveSchedule:
        return self.schedule("all_reduce", nbytes, **options)

    def all_gather(self, nbytes: int, **options: Any) -> CollectiveSchedule:
        return self.schedule("all_gather", nbytes, **options)

    def reduce_scatter(self, nbytes: int, **options: Any) -> CollectiveSchedule:
        return self.schedule("reduce_scatter", nbytes, **options)

    def broadcast(self, nbytes: int, **options: Any) -> CollectiveSchedule:
        return self.schedule("broadcast", nbytes, **options)

    def all_to_all(self, nbytes: int, **options: Any) -> CollectiveSchedule:
        return self.schedule("all_to_all", nbytes, **options)

    def all_gather_gemm(self, workload: Workload) -> CollectiveSchedule:
        """Each rank has a share of A's rows, and multiplies each share by its own W while the next travels."""
        native = native_workload(workload)
        return CollectiveSchedule(*_core.tiling.schedule_all_gather_gemm(self.config._native, self.ranks, native))


def predict_collective(
    chip: ChipLike, collective: str, ranks: int, nbytes: int, *, topology: str | None = None, algorithm: str = "usual"
) -> float:
    """The modelled seconds of all_reduce, all_gather, reduce_scatter, broadcast or all_to_all of a whole buffer."""
    return EcclPrimitives(chip, ranks, topology).schedule(collective, nbytes, algorithm=algorithm).seconds
