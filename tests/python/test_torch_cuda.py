"""The paths of torch.compile that only a GPU has: streams, the caller's CUDA graphs, and our own."""

import pytest

torch = pytest.importorskip("torch")

import fusewright as fw  # noqa: E402
from fusewright.torch_backend import backend  # noqa: E402

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and "cuda" in fw.get_available_backends()), reason="needs an NVIDIA GPU"
)


class Decoder(torch.nn.Module):
    """Each call writes a row of a cache and counts, so a call that is lost or repeated shows."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tokens = torch.nn.Embedding(50, 64)
        self.first, self.last = torch.nn.Linear(64, 64), torch.nn.Linear(64, 32)
        self.register_buffer("cache", torch.zeros(16, 64))
        self.register_buffer("length", torch.zeros(1, dtype=torch.int64))
        self.cuda()

    def forward(self, token):
        self.cache.index_copy_(0, self.length, self.first(self.tokens(token)))
        self.length += 1
        return self.last(self.cache.cumsum(0)).relu()


@pytest.fixture(autouse=True)
def _fresh_inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(model, **options):
    return torch.compile(model, backend=backend, options={"max_search_time": 0, **options})


def tokens(count):
    return [torch.tensor([3 * each], device="cuda") for each in range(count)]


def check(results, count):
    torch.testing.assert_close(results, list(map(Decoder(), tokens(count))), rtol=1e-4, atol=1e-4)


def test_kernels_run_on_a_side_stream():
    fast, inputs, side = compiled(Decoder()), tokens(4), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        results = list(map(fast, inputs))
    side.synchronize()
    check(results, 4)


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_the_caller_may_capture_and_replay(cuda_graphs):
    fast, (token, *others) = compiled(Decoder(), cuda_graphs=cuda_graphs), tokens(4)
    results, graph = [fast(token)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fast(token)
    for other in others:
        token.copy_(other)
        graph.replay()
        results.append(result.clone())
    check(results, 4)


def test_our_graphs_keep_results_and_follow_weights(monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(1) or replay(graph))
    model = Decoder()
    fast = compiled(model, cuda_graphs=True)
    check(list(map(fast, tokens(5))), 5)
    assert len(replays) == 4
    model.last.weight.data = torch.zeros_like(model.last.weight)
    for token in tokens(3):
        torch.testing.assert_close(fast(token), model.last.bias.relu().expand(16, 32))


def test_a_bad_token_in_a_replay_is_raised_by_the_next_call():
    fast = compiled(Decoder(), cuda_graphs=True)
    for token in (*tokens(2), torch.tensor([50], device="cuda")):
        fast(token)
    torch.cuda.synchronize()
    with pytest.raises(IndexError):
        fast(*tokens(1))


def test_attention_with_a_broadcast_mask_stays_one_operator():
    def attention(q):
        seen = (torch.arange(64, device="cuda") >= 0).view(64, 1).expand(1, 1, 64, 64)
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, seen)

    q = torch.randn(1, 2, 64, 64, device="cuda", dtype=torch.bfloat16)
    torch.testing.assert_close(compiled(attention)(q), attention(q), rtol=3e-2, atol=3e-2)
    assert [len(region.operators) for region in fw.last_report().regions] == [1]


def test_the_race_against_pytorch_leaves_the_cache_alone():
    check(list(map(compiled(Decoder(), max_search_time=6), tokens(3))), 3)
