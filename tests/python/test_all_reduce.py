"""Sums over ranks. As a program, this file is one rank of two."""

import os
import subprocess
import sys

import pytest
import torch

import fusewright as fw

ROWS, WIDTH, HIDDEN = 3, 16, 24


def sharded_mlp():
    """Each rank has half of the hidden units. The norm between the products is over all of them."""
    graph = fw.new_kernel_graph()
    x, up, down = (
        graph.new_input(dims, dtype=fw.float32) for dims in [(ROWS, WIDTH), (WIDTH, HIDDEN // 2), (HIDDEN // 2, WIDTH)]
    )
    hidden = graph.silu(x @ up)
    scale = graph.rsqrt(graph.all_reduce(graph.reduction(hidden * hidden, -1)) / HIDDEN)
    graph.mark_output(x + graph.all_reduce((hidden * scale) @ down))
    return graph


def run_rank(rank, folder):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    x, up, down = torch.randn(ROWS, WIDTH), torch.randn(WIDTH, HIDDEN), torch.randn(HIDDEN, WIDTH)
    expected = x + torch.rms_norm(torch.nn.functional.silu(x @ up), (HIDDEN,), eps=0) @ down
    kernel = fw.load(f"{folder}/mlp.fwk")
    torch.testing.assert_close(kernel(x, up.chunk(2, 1)[rank], down.chunk(2)[rank]), expected, rtol=1e-4, atol=1e-4)
    alone = [torch.distributed.new_group([each]) for each in range(2)][rank]
    assert not torch.allclose(kernel(x, up.chunk(2, 1)[rank], down.chunk(2)[rank], group=alone), expected, atol=0.1)
    torch.distributed.destroy_process_group()


def test_a_sharded_mlp_equals_the_whole_one_and_takes_one_round(tmp_path):
    kernel = sharded_mlp().superoptimize(backend="cpu", max_search_time=0)
    assert "cross-all-reduce" in kernel.report.derivation
    assert "2 all_reduces in 1 round" in kernel.report.structure[-1]
    with pytest.raises(RuntimeError, match="init_process_group"):
        kernel(*(torch.ones(each.shape) for each in kernel.inputs))
    kernel.save(tmp_path / "mlp.fwk")
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=loopback) for rank in range(2)]
    try:
        assert [rank.wait(timeout=120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def program(function, replicated=True):
    graph = fw.new_kernel_graph()
    part, scale = graph.new_input((4, 8)), graph.new_input((4, 1))
    if replicated:
        graph.mark_replicated(scale)
    graph.mark_output(function(graph, part, scale))
    return graph


def test_only_a_replicated_scale_crosses(tmp_path):
    def before(graph, part, scale):
        return graph.all_reduce(part * scale)

    def after(graph, part, scale):
        return graph.all_reduce(part) * scale

    program(before).to_json(tmp_path / "graph.json")
    read = fw.new_kernel_graph()
    read.from_json(tmp_path / "graph.json")
    assert fw.equivalent(read, program(after))
    assert not fw.equivalent(program(before, replicated=False), program(after, replicated=False))
    assert not fw.equivalent(program(lambda g, p, s: g.all_reduce(p + s)), program(lambda g, p, s: g.all_reduce(p) + s))
    assert not fw.equivalent(program(lambda g, p, s: g.all_reduce(s)), program(lambda g, p, s: s * 2))


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
