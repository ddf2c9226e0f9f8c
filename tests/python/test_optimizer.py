"""`Optimizer` and `OptimizationConfig`."""

import copy
import pickle

import pytest

import fusewright as fw
import yirage

torch = pytest.importorskip("torch")
nn = torch.nn

FAST = fw.OptimizationConfig(optimization_level="fast")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(32, 48, bias=False)

    def forward(self, x, *, gain=2):
        return {"y": gain * self.up(nn.functional.rms_norm(x, (32,)))}


@pytest.fixture
def block():
    torch.manual_seed(0)
    return Block().eval()


@pytest.fixture
def x():
    return torch.randn(4, 32, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def searches(monkeypatch):
    """The options of each search. None of them is given any time."""
    seen, superoptimize = [], fw.Graph.superoptimize

    def untimed(graph, *args, **options):
        seen.append(options)
        return superoptimize(graph, *args, **options | {"max_search_time": 0})

    monkeypatch.setattr(fw.Graph, "superoptimize", untimed)
    return seen


def optimized(model, sample=None, **settings):
    return fw.Optimizer(config=FAST).optimize(model, sample, **settings)


def error(result, expected):
    return float((result - expected).detach().norm() / expected.detach().norm())


def test_the_sample_does_not_move_the_statistics_of_a_model_in_training_mode(x):
    norm = nn.BatchNorm1d(32)
    optimized(norm, x + 5)
    assert (norm.running_mean == 0).all() and norm.num_batches_tracked == 0


@torch.no_grad()
def test_the_result_is_called_like_the_model_and_shares_its_weights(block, x):
    result = optimized(block, {"x": x})
    assert result.report.regions and not result.report.fallbacks
    assert isinstance(result.optimized_model, Block)
    assert list(result.state_dict()) == ["up.weight"]
    assert "forward" not in vars(block)
    block.up.weight.mul_(3)
    assert error(result(x)["y"], block(x)["y"]) < 1e-5
    for plain in (copy.deepcopy(result.optimized_model), pickle.loads(pickle.dumps(result.optimized_model))):
        assert type(plain) is Block


def test_a_backward_pass_is_refused(block, x):
    with pytest.raises(RuntimeError, match="for inference"):
        optimized(block)(x)["y"].sum().backward()


def test_generate_uses_the_optimized_forward():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 50, "bos_token_id": 0, "eos_token_id": None}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.5)).eval()
    options = {"input_ids": torch.tensor([[3]]), "max_new_tokens": 4, "cache_implementation": "static"}
    expected = model.generate(**options)
    # Only the products are compiled, which keeps this quick.
    result = optimized(model, exclude=lambda node: None if node.target is torch.ops.aten.mm.default else "slow")
    with fw.PerformanceMonitor() as monitor:
        assert result.generate(**options).tolist() == expected.tolist()
    assert monitor.generate_report().calls == 4
    assert result.report.regions


def test_each_level_and_the_objectives_reach_the_search(block, x, searches):
    def options_with(**settings):
        fw.Optimizer().optimize(block, x, **settings)
        return searches[-1]

    assert options_with(optimization_level="fast")["max_search_time"] == 0
    assert options_with(optimization_level="conservative")["algebraic_moves"] is False
    balanced = options_with()["max_search_time"]
    assert options_with(optimization_level="aggressive")["max_search_time"] > 2 * balanced
    chosen = options_with(optimization_level="aggressive", max_search_time=3, objectives={"memory": 1})
    assert 0 < chosen["max_search_time"] <= 3
    assert chosen["objectives"] == {"memory": 1}


@pytest.mark.parametrize(("precision", "least", "most"), [("bf16", 1e-4, 2e-2), ("int8", 1e-4, 2e-2)])
@torch.no_grad()
def test_target_precision_narrows_a_copy(block, x, precision, least, most):
    result = optimized(block, target_precision=precision)
    y = result(x)["y"]
    assert y.dtype == block.up.weight.dtype == torch.float32
    assert least < error(y, block(x)["y"]) < most
    assert sum(each.nbytes for each in result.state_dict().values()) <= block.up.weight.nbytes / 2


@torch.no_grad()
def test_a_quantized_copy_shares_no_tensor_with_the_original():
    model = nn.Sequential(nn.Embedding(8, 32), nn.BatchNorm1d(32), nn.Linear(32, 8))
    model[2].weight = model[0].weight
    result = optimized(model, target_precision="int8")
    before = copy.deepcopy(result.state_dict())
    for tensor in model.state_dict().values():
        tensor.add_(1)
    torch.testing.assert_close(result.state_dict(), before)


@pytest.mark.parametrize("layer", [nn.Linear(32, 8), nn.Conv1d(4, 4, 3)], ids=["run", "traced"])
def test_weights_that_target_precision_cannot_reach_are_named(layer, x):
    with pytest.raises(ValueError, match=r"float16.*closes over.*nn\.Module"):
        optimized(lambda t: layer(t), x, target_precision="fp16", exclude=lambda _: "slow")


def test_a_back_end_among_the_settings_is_heeded(block, x):
    assert optimized(block, x, backend="yica").report.cim_utilization > 0
    assert optimized(block, x, options={"backend": "yica"}).report.cim_utilization > 0
    assert fw.Optimizer("yica", FAST).optimize(block, x, backend="cpu").report.chip is None
    with pytest.raises((RuntimeError, ValueError), match=r"'cuda' (cannot run here|needs it on cuda)"):
        optimized(block, x, backend="cuda")


def test_exclude_adds_to_the_switches(x):
    def exclude(node):
        return "slow" if node.target is torch.ops.aten.tanh.default else None

    result = optimized(lambda t: t.softmax(-1).tanh(), x, exclude=exclude, enable_attention_optimization=False)
    assert [each.reason for each in result.report.fallbacks] == ["enable_attention_optimization is off", "slow"]


def test_a_functions_own_weights_refuse_a_backward_pass_too(block, x):
    result = optimized(lambda t: block(t)["y"], exclude=lambda _: "slow")
    with pytest.raises(RuntimeError, match="for inference"):
        result(x).sum().backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_reaches_an_argument_that_was_converted(mode):
    result = optimized(lambda a, b: a.add_(b).sum(), target_precision="bf16", exclude=lambda _: "slow")
    with mode():
        written, read = torch.zeros(4), torch.full((4,), 1.001)
        result(written, read)
    assert written.tolist() == [1] * 4
    assert read.tolist() == pytest.approx([1.001] * 4)


def test_an_attribute_that_is_set_reaches_the_model(block):
    result = optimized(block)
    result.up = layer = nn.Identity()
    assert result.optimized_model.up is layer


def test_without_fusion_each_operator_has_its_own_kernels():
    def launches(**settings):
        report = optimized(lambda t: t.exp().exp(), torch.ones(8), **settings).report
        return sum(region.count * len(region.report.kernels) for region in report.regions)

    assert (launches(), launches(enable_kernel_fusion=False)) == (1, 2)


def test_memory_optimization_puts_intermediates_in_one_workspace(monkeypatch):
    planned, sequence = [], fw._core.KernelSequence
    monkeypatch.setattr(fw._core, "KernelSequence", lambda *args: planned.append(args) or sequence(*args))
    for is_on in (False, True):
        optimized(lambda t: t.exp().exp(), torch.ones(8), enable_kernel_fusion=False, enable_memory_optimization=is_on)
        assert len(planned) == is_on


@pytest.mark.parametrize(
    ("switch", "model", "sample"),
    [
        ("enable_attention_optimization", nn.Softmax(-1), torch.ones(2, 8)),
        ("enable_embedding_optimization", nn.Embedding(9, 8), torch.tensor([1, 7])),
        ("enable_patch_embedding_fusion", nn.Conv2d(2, 4, 2, 2), torch.ones(1, 2, 4, 4)),
        ("enable_conv_optimization", nn.Conv2d(2, 4, 1), torch.ones(1, 2, 4, 4)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@torch.no_grad()
def test_a_switch_leaves_its_operators_to_pytorch(switch, model, sample):
    for is_on in (True, False):
        result = optimized(lambda t: model(t).tanh(), **{switch: is_on})
        assert error(result(sample), model(sample).tanh()) < 1e-5
        assert [each.reason for each in result.report.fallbacks] == ([] if is_on else [f"{switch} is off"])


def test_yica_runs_on_the_host_and_labels_what_is_modelled(block, x):
    result = yirage.Optimizer(backend="yica").optimize(block)
    report = result.report
    assert report.cim_utilization is None
    assert error(result(x)["y"], block(x)["y"]) < 1e-5
    direct = fw.tiling.simulate(block, "yica", sample_input=x)
    assert report.modelled_latency_ms == pytest.approx(1e3 * direct.latency_seconds)
    assert report.modelled_energy_millijoules == pytest.approx(1e3 * direct.energy_joules)
    assert 0 < report.cim_utilization == pytest.approx(direct.cim_utilization)
    assert str(report).count("(modelled)") == 3
    assert report.to_dict()["modelled"]["chip"] == "yica"
    # The figures follow the latest call, whose shapes are symbolic by now.
    result(torch.ones(4096, 32))
    assert report.modelled_latency_ms > 1e3 * direct.latency_seconds


@torch.no_grad()
def test_pytorchs_transformer_layer_is_seen_as_its_operators():
    layer, tokens = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(1, 4, 16)
    result = fw.Optimizer("yica").optimize(layer, exclude=lambda _: "slow")
    assert error(result(tokens), layer(tokens)) < 1e-5
    assert result.report.cim_utilization > 0
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_models_page_keeps_reasons_as_text(block, x, tmp_path):
    def exclude(node):
        return "<script>alert(1)</script>" if node.target is torch.ops.aten.tanh.default else None

    optimized(lambda t: block(t)["y"].tanh(), x, exclude=exclude).report.save_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page
    for words in ("&lt;script&gt;alert(1)", "aten.tanh", "Region 0", "Roofline"):
        assert words in page


@pytest.mark.parametrize(
    ("attempt", "kind", "words"),
    [
        (lambda: fw.Optimizer("abacus"), ValueError, "cpu.*yica"),
        (lambda: fw.Optimizer(config={}), TypeError, "OptimizationConfig"),
        (lambda: fw.OptimizationConfig(optimization_level="O3"), ValueError, "'aggressive'"),
        (lambda: fw.OptimizationConfig(target_precision="fp64"), ValueError, "'bf16'"),
        (lambda: fw.OptimizationConfig(enable_kernel_fusion="no"), TypeError, "True or False"),
        (lambda: fw.OptimizationConfig(objectives={"speed": 1}), ValueError, "latency"),
        (lambda: optimized("resnet"), TypeError, "Module or a function"),
        (lambda: optimized(optimized(nn.ReLU())), TypeError, "compiled already"),
        (lambda: optimized(nn.ReLU(), enable_magic=True), TypeError, "enable_kernel_fusion"),
        (lambda: optimized(nn.ReLU(), magic=True), ValueError, "'magic'"),
        (lambda: optimized(nn.ReLU(), exclude="softmax"), TypeError, "exclude takes"),
        (lambda: optimized(nn.ReLU(), target_precision="int4"), ValueError, "has none"),
        (lambda: fw.Optimizer("cpu").optimize(nn.Linear(2, 2, device="meta")), ValueError, "needs it on cpu"),
    ],
)
def test_bad_input_is_named(attempt, kind, words):
    with pytest.raises(kind, match=words):
        attempt()
