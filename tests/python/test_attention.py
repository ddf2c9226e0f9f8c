"""Attention and losses through torch.compile. Each compile costs seconds, so a case covers several things."""

import math

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

import fusewright as fw  # noqa: E402
from fusewright.torch_backend import graph_of  # noqa: E402
from fusewright.torch_backend._importer import Importer  # noqa: E402

aten = torch.ops.aten
attention = functional.scaled_dot_product_attention


def through_the_back_end(function, *inputs):
    """Checks the result against eager's, and returns the report of its one region."""
    torch.compiler.reset()
    options = {"max_search_time": 0, "strict": True}
    result = torch.compile(function, backend="fusewright", dynamic=False, options=options)(*inputs)
    torch.testing.assert_close(result, function(*inputs), rtol=1e-4, atol=1e-4, equal_nan=True, check_stride=True)
    (region,) = fw.last_report().regions
    return region.report


def plain_causal(q, k, v, _mask):
    hidden = torch.ones(q.shape[-2], k.shape[-2]).triu(1).bool()
    return (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -math.inf).softmax(-1) @ v


def attention_inputs(shared_heads=4, width=32):
    torch.manual_seed(0)
    q = torch.randn(1, 700, 4, 32).transpose(1, 2)
    k, v = torch.randn(1, shared_heads, 900, 32), torch.randn(1, shared_heads, 900, width)
    mask = torch.rand(700, 900) > 0.3
    mask[5] = False
    return q, k, v, mask


@pytest.mark.parametrize(
    ("function", "shared_heads"),
    [(lambda q, k, v, _mask: attention(q, k, v, is_causal=True, enable_gqa=True), 2), (plain_causal, 4)],
)
def test_causal_attention_is_one_kernel(function, shared_heads):
    assert len(through_the_back_end(function, *attention_inputs(shared_heads)).kernels) == 1


# PyTorch writes the second one out. Scores this few may be kept, so the count of kernels depends on the processor.
@pytest.mark.parametrize(("scale", "width"), [(0.3, 32), (None, 48)])
def test_a_mask_in_memory_and_its_empty_row_agree_with_eager(scale, width):
    through_the_back_end(lambda q, k, v, mask: attention(q, k, v, mask, scale=scale), *attention_inputs(width=width))


def test_losses_agree_with_eager():
    def losses(x, w, labels):
        logits = x @ w
        return (
            functional.cross_entropy(logits, labels, ignore_index=3),
            logits.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0],
            functional.pad(x.tril(2), (1, 0, 0, 2), value=3.0),
        )

    torch.manual_seed(0)
    through_the_back_end(losses, torch.randn(6, 20) * 30, torch.randn(20, 300), torch.tensor([0, 299, 3, 7, 3, 100]))


def test_logarithms_of_softmaxes_far_outside_the_range_of_exp():
    def logarithms(x, mask):
        return (
            x.masked_fill(mask, -1e9).log_softmax(1),
            (x / 0.001).log_softmax(1),
            (x - x.amax()).logsumexp(1),
            x[:, :1].expand(-1, 4).logsumexp(1),
        )

    torch.manual_seed(0)
    x = torch.randn(2, 16) + torch.tensor([[-140], [60]])
    through_the_back_end(logarithms, x, torch.randn(2, 16) > 0)


@pytest.mark.parametrize(
    ("overload", "options"),
    [
        (aten._scaled_dot_product_flash_attention.default, (0.0, True)),
        (aten._scaled_dot_product_efficient_attention.default, (None, False, 0.0, True)),
        (aten._scaled_dot_product_cudnn_attention.default, (None, False, 0.0, True, False)),
    ],
)
def test_the_operators_of_cuda_equal_that_of_the_cpu(overload, options):
    x = torch.ones(1, 2, 16, 8).half()
    # Built by hand, since tracing on a CPU never gives them.
    graph = torch.fx.Graph()
    inputs = [graph.placeholder(name) for name in "qkv"]
    call = graph.call_function(overload, (*inputs, *options), {"scale": 0.5})
    for node in inputs:
        node.meta["val"] = x
    call.meta["val"] = (x, x)
    importer = Importer({call})
    importer.graph.mark_output(importer.value_of(call)[0])
    expected = graph_of(lambda q, k, v: attention(q, k, v, is_causal=True, scale=0.5), [x, x.clone(), x.clone()])
    assert fw.equivalent(importer.graph, expected)
