"""Figures as text for people."""

from __future__ import annotations


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.1f} s"


def scaled(value: float, unit: str) -> str:
    """Such as "1.54 GB" or "310 uJ"."""
    prefixes = zip(
        (1e15, 1e12, 1e9, 1e6, 1e3, 1, 1e-3, 1e-6, 1e-9), ("P", "T", "G", "M", "k", "", "m", "u", "n"), strict=True
    )
    scale, prefix = next((each for each in prefixes if value >= 0.99995 * each[0]), (1, ""))
    return f"{value / scale:.4g} {prefix}{unit}"
