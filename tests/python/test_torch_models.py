"""Whole models through torch.compile.

Kernels cost seconds to compile, so most tests give each region to PyTorch and check the cuts, the order and the
rewrites. A few run real kernels.
"""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import fusewright as fw  # noqa: E402
from fusewright.torch_backend import _kernels, _race, backend  # noqa: E402


@pytest.fixture(autouse=True)
def _fresh_inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def cuts(monkeypatch):
    """Makes no kernels, and collects the regions of each graph."""
    found = []

    def collect(_self, regions, _seconds, _examples):
        found.append(regions)
        return {}

    monkeypatch.setattr(_kernels.Kernels, "for_regions", collect)
    return found


def compiled(function, dynamic=False, **options):
    return torch.compile(function, backend=backend, dynamic=dynamic, options={"max_search_time": 0, **options})


def names(region):
    return [name.split(".")[1] for name in region.operators]


def llama(layers=2, **settings):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    return hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=layers, vocab_size=50, **sizes, **settings)).eval()


def decode(model, forward, prompt, steps=3):
    """Greedy tokens after a prompt that is padded on the left, the last logits, and the cache."""
    cache = pytest.importorskip("transformers").StaticCache(config=model.config, max_cache_len=16)
    mask = torch.ones(len(prompt), 16, dtype=torch.int64)
    mask[0, :2] = 0
    logits, tokens = model(input_ids=prompt, attention_mask=mask, past_key_values=cache).logits, []
    for _ in range(steps):
        tokens.append(logits[:, -1].argmax(-1, keepdim=True))
        logits = forward(input_ids=tokens[-1], attention_mask=mask, past_key_values=cache).logits
    return tokens, logits, [(layer.keys, layer.values, layer.cumulative_length) for layer in cache.layers]


def test_llama_decodes_in_one_native_call_and_writes_its_cache_in_place():
    model, prompt = llama(), torch.randint(50, (2, 5))
    fast = compiled(model.forward, strict=True)
    torch.testing.assert_close(decode(model, fast, prompt), decode(model, model, prompt))
    report = fw.last_report()
    assert sorted(region.count for region in report.regions)[-5:] == [2] * 5
    # No region returns a cache, or its copy for each head of a group.
    outputs = [line for region in report.regions for line in region.report.program.splitlines() if "output" in line]
    assert outputs
    assert not [line for line in outputs if "i2 < 16, i3 < 8]" in line]

    cache = pytest.importorskip("transformers").StaticCache(config=model.config, max_cache_len=16)
    inputs = {"attention_mask": torch.ones(2, 16, dtype=torch.int64), "past_key_values": cache}
    model(input_ids=prompt, **inputs)
    token = torch.tensor([[1], [2]])
    with torch.profiler.profile(acc_events=True) as log:
        fast(input_ids=token, **inputs)
    operators = {event.name for event in log.events() if event.name.startswith("aten::")}
    assert not [name for name in operators if "view" not in name and "empty" not in name]
    with pytest.raises(IndexError, match="50"):
        fast(input_ids=torch.tensor([[1], [50]]), **inputs)


def test_an_encoder_is_cut_into_stages_that_its_layers_share(cuts):
    hf = pytest.importorskip("transformers")
    config = hf.BertConfig(
        hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4, vocab_size=50
    )
    model, ids = hf.BertModel(config, add_pooling_layer=False).eval(), torch.randint(50, (1, 6))
    torch.testing.assert_close(compiled(model, strict=True)(ids)[0], model(ids)[0])
    (regions,) = cuts
    assert [names(region) for region in regions[1:6]] == [
        ["native_layer_norm", "addmm", "addmm", "addmm"],
        ["_scaled_dot_product_flash_attention_for_cpu"],
        ["addmm", "add"],
        ["native_layer_norm", "addmm", "gelu"],
        ["addmm", "add"],
    ]
    assert [region.key for region in regions[1:6]] == [region.key for region in regions[6:11]]
    assert len(regions[2].inputs) == 3
    assert regions[2].nodes[0].kwargs["attn_mask"] is None


def test_attention_that_is_written_out_stays_in_one_region_and_survives_padding(cuts):
    model, ids = llama(1, attn_implementation="eager"), torch.randint(50, (2, 5))
    mask = torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    torch.testing.assert_close(compiled(model)(ids, mask).logits, model(ids, mask).logits)
    (attention,) = [region for region in cuts[0] if "_softmax" in names(region)]
    assert names(attention).count("bmm") == 2


@pytest.mark.parametrize("kernel", ["cudnn", "efficient"])
def test_the_masks_that_cuda_makes_still_bound_the_loop(cuts, kernel):
    # Spelled out, since tracing on a CPU never gives them.
    def attention(q, k, length):
        hidden = torch.scalar_tensor(-65504.0 if kernel == "cudnn" else -torch.inf, dtype=q.dtype)
        mask = torch.where(torch.arange(250).view(1, 1, 1, -1) <= length, 0.0, hidden)
        mask = mask if kernel == "cudnn" else nn.functional.pad(mask, (0, 6))[..., :250].expand(1, 2, 1, 250)
        return getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")(q, k, k, mask, False)[0]

    inputs = torch.ones(1, 2, 1, 64).bfloat16(), torch.ones(1, 2, 250, 64).bfloat16(), torch.tensor(9)
    with pytest.raises(NotImplementedError):  # PyTorch has no such operator for the CPU.
        compiled(attention)(*inputs)
    ((region,),) = cuts
    assert re.search(r"select\(index\(i1\) <= x2\[\], .*, -inf\)", region.imported.graph._program)


def test_a_mask_reaches_attention_with_the_dense_rows_that_cuda_needs(cuts):
    def attention(q, seen):
        return nn.functional.scaled_dot_product_attention(q, q, q, attn_mask=seen.expand(1, 1, 6, 6))

    inputs = torch.randn(1, 2, 6, 8), torch.randn(6, 1)
    torch.testing.assert_close(compiled(attention)(*inputs), attention(*inputs))
    ((region,),) = cuts
    assert region.nodes[0].kwargs["attn_mask"].meta["val"].stride(-1) == 1
    assert [tuple(each.shape) for each in region.imported.graph.inputs] == [(1, 2, 6, 8), (6, 1)]


def reads_the_old_value_later(cache, at, new):
    old = cache.clone()
    cache.index_copy_(0, at, new)
    return cache.cumsum(0) + old


def swaps(cache, at, new):
    first = cache[:2].clone()
    cache[:2] = new
    new.copy_(first)
    return at + 1


def counts(cache, at, new):
    before = at * 2
    at += 1
    cache[at] = new.sort().values
    return cache.flip(0)[:2] + before[:, None], cache[1]


def returns_a_copy(cache, at, new):
    changed = cache.index_copy(0, at, new)
    cache.copy_(changed)
    return changed


@pytest.mark.parametrize("function", [reads_the_old_value_later, swaps, counts, returns_a_copy])
def test_writes_keep_their_order(function):
    inputs = torch.randn(5, 4), torch.tensor([3, 1]), torch.randn(2, 4)
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    results = compiled(function)(*ours), function(*theirs)
    torch.testing.assert_close(ours, theirs)
    ours[0].zero_(), theirs[0].zero_()
    torch.testing.assert_close(*results)


def test_a_copy_that_is_read_by_address_keeps_its_own_storage():
    def function(x):
        return torch.empty(2, 4).copy_(x.flip(0)[2:]).as_strided((2, 2), (1, 2), 1).flip(0)

    x = torch.randn(4, 4)
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_a_written_input_that_is_not_aligned_goes_to_pytorch():
    fast, memory = compiled(lambda x: x.mul_(2).sum()), torch.ones(9)
    assert [fast(memory[:4]).item(), fast(memory[5:]).item()] == [8, 8]
    assert memory.tolist() == [2, 2, 2, 2, 1, 2, 2, 2, 2]


def test_weights_that_are_mapped_from_a_file_may_start_on_any_byte():
    weight = torch.frombuffer(bytearray(3 + 4 * 40 * 50), dtype=torch.float32, offset=3).view(40, 50)
    x, fast = torch.randn(2, 40), compiled(lambda x, w: x @ w + w[0] * w[1, 1], strict=True)
    weight.copy_(torch.randn(40, 50))
    torch.testing.assert_close(fast(x, weight), x @ weight + weight[0] * weight[1, 1])


def test_indexed_operators_agree_with_eager():
    def function(x, at):
        square = at.view(2, 2)
        return x[at - 5], x[:, square], x.index_select(1, at), x.gather(1, square), x.scatter(0, square, 0.5)

    inputs = torch.randn(5, 6), torch.tensor([4, 0, 2, 1])
    torch.testing.assert_close(compiled(function, strict=True)(*inputs), function(*inputs), check_stride=True)


def test_a_label_out_of_range_is_an_error_unless_it_is_ignored():
    fast, logits = compiled(nn.functional.cross_entropy, strict=True), torch.randn(2, 5)
    labels = torch.tensor([4, -100])
    torch.testing.assert_close(fast(logits, labels), nn.functional.cross_entropy(logits, labels))
    for label in (5, -1):
        with pytest.raises(IndexError, match=f"index {label} is out of range"):
            fast(logits, torch.tensor([0, label]))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 2, 2)
        self.wide = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.narrow = nn.Sequential(nn.Conv2d(8, 4, 1, 2, bias=False), nn.BatchNorm2d(4), nn.Hardswish())
        for norm in (self.wide[1], self.narrow[1]):
            for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                each.uniform_(0.5, 2)
        self.eval()

    def forward(self, x):
        middle = self.wide(self.patches(x))
        return self.narrow(middle), middle.view(2, -1)


def test_a_convolutional_block_follows_its_weights():
    model, x = Block(), torch.randn(2, 3, 11, 10)
    fast = compiled(model)
    torch.testing.assert_close(fast(x), model(x), check_stride=True)
    assert [each.operator for each in fw.last_report().fallbacks] == ["aten.convolution.default"]
    model.narrow[1].running_var.data.mul_(2)
    model.narrow[0].weight.data = torch.randn(4, 8, 1, 1)
    model.patches.bias = nn.Parameter(torch.randn(8))
    model.wide.load_state_dict(Block().wide.state_dict())
    torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("channels_last", [True, False])
def test_the_layout_of_convolutions_is_a_choice(cuts, channels_last):
    model, x = Block(), torch.randn(2, 3, 11, 10)
    torch.testing.assert_close(compiled(model, channels_last=channels_last)(x), model(x), check_stride=True)
    assert (cuts[0][0].imported.graph.outputs[0].strides[1] == 1) == channels_last


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("factor", "is_imported"), [((2, 4), True), (3, False), (1.5, False)])
def test_pooling_and_enlarging_by_powers_of_two_are_imported(layout, factor, is_imported):
    def function(x):
        return nn.functional.interpolate(nn.functional.max_pool2d(x, 3, 2, 1), scale_factor=factor) + 1

    x = torch.randn(2, 4, 7, 10).contiguous(memory_format=layout)
    torch.testing.assert_close(compiled(function)(x), function(x), check_stride=True)
    assert bool(fw.last_report().fallbacks) != is_imported


def test_frozen_norms_are_folded_once_for_each_model(cuts):
    first, second, x = Block(), Block(), torch.randn(2, 3, 11, 10)
    fast, expected = compiled(lambda model, x: model(x), freeze=True), first(x)
    torch.testing.assert_close((fast(first, x), fast(second, x)), (expected, second(x)))
    first.wide[1].running_var.data.mul_(2)
    torch.testing.assert_close(fast(first, x), expected)
    (regions,) = cuts
    assert "batch_norm" not in "".join(map(str, regions))


def test_new_shapes_run_without_a_search_until_one_recurs(monkeypatch):
    searches, search = [], fw.Graph.superoptimize
    monkeypatch.setattr(fw.Graph, "superoptimize", lambda *args, **kw: searches.append(1) or search(*args, **kw))
    graphs = []

    def counting(module, inputs):
        graphs.append(module)
        return backend(module, inputs, options={"max_search_time": 0, "specialize_after": 3})

    fast = torch.compile(lambda x: x.view(-1) * x.shape[0], backend=counting)
    for length in range(2, 14):
        assert fast(torch.ones(length, 2)).tolist() == [length] * 2 * length
    assert (len(graphs), len(searches)) == (2, 1)
    assert "symbolic" in fw.last_report().fallbacks[0].reason
    for length in (5, 20, 5, 21, 5, 22, 5):
        assert fast(torch.ones(length, 2)).tolist() == [length] * 2 * length
    assert (len(graphs), len(searches)) == (2, 2)


def test_a_growing_cache_leaves_only_its_own_operators_to_pytorch(cuts):
    def step(x, w, cache):
        cache = torch.cat([cache, x @ w])
        return (cache.softmax(0).sum(0, keepdim=True) @ w).relu()

    x, w, cache = torch.randn(1, 4), torch.randn(4, 4), torch.randn(3, 4)
    torch._dynamo.mark_dynamic(cache, 0)
    torch.testing.assert_close(compiled(step, dynamic=None)(x, w, cache), step(x, w, cache))
    assert [names(region) for region in cuts[0]] == [["mm"], ["mm", "relu"]]


@pytest.mark.parametrize("plan_memory", [True, False])
def test_threads_share_a_run_of_kernels(plan_memory):
    def function(x):
        for _ in range(6):
            x = x.sin()
        return x

    fast = compiled(function, fuse=False, plan_memory=plan_memory)
    fast(torch.ones(1000))
    assert [region.count for region in fw.last_report().regions] == [6]
    inputs = [*torch.randn(15, 1000), torch.randn(1001)[1:]]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(torch.no_grad()(fast), inputs)), list(map(function, inputs)))


def test_a_sequence_reuses_memory_and_refuses_what_does_not_fit():
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.sin(graph.new_input((1000,), dtype=fw.float32)))
    kernel, x = graph.superoptimize("cpu", max_search_time=0), torch.ones(1000)
    sequence = fw._core.KernelSequence(1, [(kernel, [step]) for step in range(6)], [6], x)
    assert sequence.planned_bytes == 2 * 4096
    with pytest.raises(ValueError, match=r"\[3\], but was compiled as"):
        sequence(torch.ones(3))
    with pytest.raises(ValueError, match="no output of an earlier step"):
        fw._core.KernelSequence(1, [(kernel, [1])], [1], x)


def test_an_excluded_operator_cuts_a_region(cuts):
    fast = compiled(lambda x: x.sin().exp().cos(), exclude=lambda node: "unwanted" if "exp" in node.name else None)
    torch.testing.assert_close(fast(torch.zeros(2)), torch.ones(2).cos())
    assert [names(region) for region in cuts[0]] == [["sin"], ["cos"]]
    assert "aten.exp.default is left to PyTorch: unwanted" in str(fw.last_report())


def test_one_budget_is_shared_and_spares_what_costs_nothing():
    shares = _kernels._shares({"large": 160, "small": 10, "tiny": 0.1}, 60)
    assert shares["large"] == pytest.approx(2 * shares["small"], abs=0.2)
    assert shares["tiny"] == 0
    assert 45 < sum(shares.values()) < 60
    assert sum(_kernels._shares(dict.fromkeys(range(100), 1), 60).values()) == 0
    assert _kernels._shares({"only": 1}, 0.5) == {"only": 0.5}


@pytest.mark.parametrize(("ours", "kernels"), [(1, 1), (2, 0)])
def test_a_kernel_that_measures_slower_than_pytorch_is_not_used(monkeypatch, ours, kernels):
    monkeypatch.setattr(_race, "_seconds", lambda function, *_: 1 if function.__name__ == "forward" else ours)
    torch.testing.assert_close(compiled(torch.sin, max_search_time=1e-3)(torch.ones(1000)), torch.ones(1000).sin())
    assert len(fw.last_report().regions) == kernels
    assert ("PyTorch measured 2 times as fast" in str(fw.last_report())) == (not kernels)
