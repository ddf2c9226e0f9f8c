"""torch.compile with our back end. Each compile costs seconds, so one function covers many operators."""

import operator

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

import fusewright as fw  # noqa: E402
from fusewright.torch_backend import graph_of  # noqa: E402
from fusewright.torch_backend._importer import Importer  # noqa: E402


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=False, **options):
    return torch.compile(function, backend="fusewright", dynamic=dynamic, options={"max_search_time": 0, **options})


def reasons():
    return [each["reason"] for each in fw.last_report().to_dict()["fallbacks"]]


def views(x, y, mask):
    left, right = x.split([4, 6], dim=-1)
    first, _, last = x.unbind(0)[:3]
    return (
        x.t().reshape(5, 12) + 1,
        x.view(2, 3, 10).permute(2, 0, 1)[1:8:3, -1] * 2,
        torch.cat([right, left * y[:, 6:]], dim=1),
        torch.stack([first, last], dim=-1),
        x.unsqueeze(1).expand(6, 2, 10) - y[:2],
        x.chunk(3, dim=1)[2].contiguous(),
    )


def elementwise(x, y, mask):
    positive = x.abs() + 0.5
    return (
        torch.add(x, y, alpha=3) * torch.sub(x, y, alpha=2) / positive + (1 - x) - 2 / positive,
        positive.log() + positive.sqrt() + positive.rsqrt() + (-x).exp() + positive**1.5 + x**3 + 2**x,
        x.tanh() + x.erf() + x.sin() + y.cos() + x.sigmoid() + x.relu() + functional.silu(y),
        functional.gelu(x) + 100 * functional.gelu(y, approximate="tanh") + functional.leaky_relu(x, 0.2),
        x.clamp(-0.5, 0.25) + x.clamp(min=0.1) + functional.relu6(8 * y) + x.maximum(y) - 2 * x.minimum(y),
        torch.where((x > 0.1) & ~mask | (y <= -1), x, 0.5) + y.masked_fill(mask, -3) * mask + torch.ones_like(x),
    )


def reductions(x, y, mask):
    variance, mean = torch.var_mean(x, dim=1, correction=0)
    return (
        x.sum(1) + x.mean(-1) + x.amax(1) - x.amin(1) + y.max(dim=1).values + y.norm(dim=1),
        variance + 2 * mean + y.var(1) + y.std(1),
        x.sum() + y.mean(dim=(0, 1), keepdim=True),
        x.softmax(0)
        + y.log_softmax(1)
        + functional.layer_norm(x, (10,), y[0], y[1])
        + functional.rms_norm(y, (10,), x[0]),
    )


def products(x, y, mask):
    return (
        functional.linear(x.view(2, 3, 10), y, y[:, 0]),
        torch.addmm(x[:, :6], x, y.t(), beta=0.5, alpha=2),
        torch.addmm(x[:, :6] / 0 * 0, x, y.t(), beta=0),
        x.view(2, 3, 10) @ y.view(2, 3, 10).mT,
        x @ y[0] + x[0] @ y[1],
    )


@pytest.mark.parametrize("function", [views, elementwise, reductions, products])
def test_operators_give_the_values_and_strides_of_eager(function):
    x = torch.randn(13, 11)[1::2, 1:]
    inputs = (x.contiguous() if function in (views, products) else x, torch.randn(6, 10), torch.randn(6, 10) > 0)
    results = compiled(function, strict=True)(*inputs)
    torch.testing.assert_close(results, function(*inputs), rtol=1e-4, atol=1e-4, check_stride=True)
    assert len(fw.last_report().regions) == 1


def test_a_16_bit_model_is_one_region_that_follows_its_weights():
    model = torch.nn.Sequential(torch.nn.RMSNorm(64), torch.nn.Linear(64, 40)).half()
    x = torch.randn(3, 64).half()
    fast = compiled(model, allow_library=False)
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x), rtol=1e-2, atol=1e-2)
        model[1].weight.data.mul_(2)
        torch.testing.assert_close(fast(x), model(x), rtol=1e-2, atol=1e-2)
    report = fw.last_report().to_dict()
    assert report["fallbacks"] == []
    assert {kernel["origin"] for kernel in report["kernels"]} == {"generated"}


def test_regions_form_around_an_unsupported_operator_and_aliases_survive():
    def function(x):
        doubled = x * 2
        return doubled, doubled.t(), x[1], torch.sort(doubled[:, 1:]).values + doubled[:, :1]

    x = torch.randn(4, 5)
    results = compiled(function)(x)
    torch.testing.assert_close(results, function(x), check_stride=True)
    assert results[1].data_ptr() == results[0].data_ptr()
    assert results[2].data_ptr() == x[1].data_ptr()
    assert len(fw.last_report().regions) == 2
    assert "aten.sort.default is left to PyTorch: the operator is not supported" in str(fw.last_report())


@pytest.mark.parametrize(
    ("function", "make_input", "reason"),
    [
        (lambda x: x * 2, lambda: torch.randn(3, dtype=torch.float64), "float64"),
        (lambda x: x * 2, lambda: torch.randn(0, 3), "empty"),
        (lambda x: x**3, lambda: torch.arange(9, dtype=torch.int8), "arithmetic in torch.int8"),
        (lambda x: x.to(torch.int32), lambda: torch.tensor([-1.5, 2.5]), "conversion to torch.int32"),
        (lambda x: x.max(dim=0).indices, lambda: torch.randn(3, 2), "first result"),
    ],
)
def test_what_cannot_be_imported_runs_in_pytorch_with_its_reason(function, make_input, reason):
    x = make_input()
    torch.testing.assert_close(compiled(function)(x), function(x))
    assert reason in reasons()[0]
    assert fw.last_report().to_dict()["kernels"] == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_value_compares_with_a_scalar_as_if_it_were_rounded(dtype):
    def function(x, stored):
        tests = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
        return torch.stack([test(t, 0.1) for t in (x.to(dtype), stored) for test in tests])

    x = torch.tensor([0.1, 0.09999, 0.0999, 0.1001, 0.0995, 0.1005, -1, torch.inf, torch.nan])
    assert torch.equal(compiled(function, strict=True)(x, x.to(dtype)), function(x, x.to(dtype)))


def test_mutation_reaches_the_input():
    x = torch.ones(3)
    assert compiled(lambda x: x.add_(1) * 2)(x).tolist() == [4, 4, 4]
    assert x.tolist() == [2, 2, 2]
    assert reasons() == []
    assert fw.last_report().mutates_inputs


def test_gradients_stay_right():
    x = torch.randn(5, requires_grad=True)
    with pytest.warns(UserWarning, match="no_grad"):
        compiled(lambda x: (x * x).sum())(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())
    assert "gradients" in reasons()[0]


def test_one_report_covers_the_graphs_of_one_call():
    def function(x):
        x = x.cumsum(0)
        torch._dynamo.graph_break()
        return x.flip(0)

    compiled(function)(torch.ones(3))
    assert [each.operator for each in fw.last_report().fallbacks] == ["aten.cumsum.default", "aten.flip.default"]
    compiled(lambda x: x.cumsum(0))(torch.ones(3))
    assert len(reasons()) == 1


def test_a_failed_search_falls_back_and_warns(monkeypatch):
    def fail(*_args, **_options):
        raise RuntimeError("the compiler is missing")

    monkeypatch.setattr(fw.Graph, "superoptimize", fail)
    with pytest.warns(UserWarning, match="the compiler is missing"):
        assert compiled(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"options": {"strict": True}}, "strict is set, but aten.cumsum.default is left to PyTorch"),
        ({"options": {"budget": 1}}, "unknown option 'budget'; the options are .*max_search_time"),
        ({"options": {"strict": "yes"}}, "strict takes a bool"),
        ({"options": {"max_search_time": -1}}, "0 or more"),
        ({"options": {"backend": "abacus"}}, "'abacus' cannot run here"),
        ({"options": {"specialize_after": 0}}, "1 or more"),
        ({"options": {"executor": "dask"}}, "executor is one of threads, ray, not 'dask'"),
        ({"options": {"config": "x"}}, "config is one of mlp, attention, lora, not 'x'"),
        ({"options": {"objectives": {"speed": 1}}}, "'speed' is unknown; choose from latency"),
        ({"mode": "fastest"}, "unknown mode 'fastest'"),
    ],
)
def test_refusals_name_their_cause(settings, words):
    with pytest.raises(RuntimeError, match=words):
        torch.compile(lambda x: x.cumsum(0), backend="fusewright", **settings)(torch.ones(3))


def test_the_fused_rms_norm_of_cuda_equals_the_decomposed_one():
    x, gain = torch.ones(4, 8).half(), torch.ones(8).half()
    # Built by hand, since tracing on a CPU decomposes it.
    aten = torch.fx.Graph()
    inputs = [aten.placeholder("x"), aten.placeholder("gain")]
    norm = aten.call_function(torch.ops.aten._fused_rms_norm.default, (inputs[0], [8], inputs[1], 0.25))
    first = aten.call_function(operator.getitem, (norm, 0))
    for node, value in zip(aten.nodes, [x, gain, (x, torch.ones(4, 1)), x], strict=True):
        node.meta["val"] = value
    importer = Importer({norm, first})
    importer.add_output(first)
    assert fw.equivalent(importer.graph, graph_of(lambda x, gain: functional.rms_norm(x, [8], gain, 0.25), [x, gain]))


def test_graph_of_names_the_operator_that_it_cannot_import():
    with pytest.raises(ValueError, match=r"cannot import aten\.cumsum"):
        graph_of(lambda x: x.cumsum(0), [torch.ones(3)])
