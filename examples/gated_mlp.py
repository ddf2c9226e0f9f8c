"""Optimizes a gated MLP, shows what the search did, and compares the kernel with NumPy.

Usage: python examples/gated_mlp.py [SECONDS]
"""

import sys

import numpy as np

import fusewright as fw

ROWS, WIDTH, HIDDEN = 8, 256, 688


def main(seconds: float) -> None:
    graph = fw.new_kernel_graph()
    x = graph.new_input(dims=(ROWS, WIDTH), dtype=fw.float16)
    gate = graph.new_input(dims=(WIDTH, HIDDEN), dtype=fw.float16)
    up = graph.new_input(dims=(WIDTH, HIDDEN), dtype=fw.float16)
    graph.mark_output(graph.silu(x @ gate) * (x @ up))

    kernel = graph.superoptimize(max_search_time=seconds, verbose=True)
    print(kernel.report)

    random = np.random.default_rng(0)
    arrays = [random.normal(0, 0.25, tensor.shape).astype(np.float16) for tensor in (x, gate, up)]
    a, g, u = (array.astype(np.float64) for array in arrays)
    expected = (a @ g) / (1 + np.exp(-(a @ g))) * (a @ u)
    error = np.linalg.norm(kernel(*arrays) - expected) / np.linalg.norm(expected)
    print(f"relative error against float64: {error:.1e}")
    if not error < 2e-3:
        sys.exit("the kernel is wrong")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 10)
