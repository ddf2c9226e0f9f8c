"""PyTorch's operators that are imported as formulas, against float64."""

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

from fusewright.torch_backend import graph_of  # noqa: E402


def check(function, *inputs, rtol, atol):
    results = graph_of(function, inputs).superoptimize("cpu", max_search_time=0)(*inputs)
    expected = function(*(each.double() for each in inputs))
    for place, (result, exact) in enumerate(zip(results, expected, strict=True)):
        assert result.dtype == inputs[0].dtype
        torch.testing.assert_close(
            result.double(), exact, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text, at=place: f"{at}: {text}"
        )


def test_functions_keep_their_relative_accuracy_from_tiny_to_infinite():
    def functions(x):
        activations = (functional.softplus, functional.mish, functional.logsigmoid, functional.elu, functional.selu)
        return x.log1p(), x.expm1(), x.log2(), x.log10(), functional.softplus(x, 2), *(f(x) for f in activations)

    sizes = torch.cat([torch.logspace(-30, 1.5, 400), torch.linspace(0, 2, 401)])
    special = torch.tensor([float("inf"), -float("inf"), float("nan"), 1e30, -1e30])
    check(functions, torch.cat([sizes, -sizes]), rtol=1e-6, atol=0)
    ours = graph_of(functions, [special]).superoptimize("cpu", max_search_time=0)(special)
    torch.testing.assert_close(tuple(ours), functions(special), equal_nan=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 1e-3)])
def test_operators_of_several_tensors_and_axes(dtype, tolerance):
    def operators(x, y, w):
        return (
            functional.silu(functional.group_norm(x, 3, w, 2 * w)),
            functional.group_norm(x[:, :, 0, 0], 2),
            functional.prelu(x, w),
            functional.glu(x, 1),
            x.addcmul(y, x, value=0.5) + x.addcdiv(y, y.abs() + 1),
            *(functional.mse_loss(x, y, reduction=how) for how in ("none", "mean", "sum")),
            w.repeat(3, 1, 2),
            x.repeat(2, 1, 1, 3),
            functional.cosine_similarity(x, y),
        )

    torch.manual_seed(0)
    x, y = torch.randn(2, 2, 6, 5, 4, dtype=dtype)
    check(operators, x + 3, y, torch.randn(6, dtype=dtype), rtol=tolerance, atol=tolerance)


def test_pooling_takes_any_small_window_and_passes_nan_on():
    def pools(x):
        return (
            functional.max_pool2d(x, 2),
            functional.max_pool2d(x, 3, 2, 1),
            functional.max_pool2d(x, (2, 3), (3, 2), (1, 0), ceil_mode=True),
            functional.max_pool2d(x[0], 3, 1, 1, (2, 1)),
            functional.max_pool2d(x, 5, 1, 2),
        )

    torch.manual_seed(0)
    x = torch.randn(2, 3, 9, 8) - 3
    x[0, 0, 4, 4], x[0, 1] = float("nan"), -float("inf")
    check(pools, x, rtol=0, atol=0)


def test_a_long_chain_of_views_and_a_shift_count_that_wraps():
    def function(x, count):
        for _ in range(600):
            x = x.t()
        return x << count

    x, count = torch.ones(2, 3, dtype=torch.int8), torch.tensor(259)
    compiled = torch.compile(function, backend="fusewright", options={"max_search_time": 0, "strict": True})
    assert torch.equal(compiled(x, count), function(x, count))
