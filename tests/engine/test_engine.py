"""The engine gives what the plain model gives. Without a GPU, a stand-in replays its graphs."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import is_dataclass, replace

import pytest
import torch

from actuo import ActuoError
from actuo.batch import Observation, Shapes
from actuo.engine import Engine, buckets
from actuo.kernels.plain import PLAIN_ONLY, Operations, matrices_of, use_operations
from actuo.models.chunk import GenerativeConfig, NetworkConfig
from actuo.models.diffusion import Diffusion, DiffusionConfig
from actuo.models.flow import Flow
from actuo.models.pi05 import Pi05, Pi05Config
from actuo.nn.backbone import BackboneConfig
from actuo.nn.decoding import Rule
from actuo.nn.encoders import VisionConfig
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
SHAPES = Shapes(state=4, action=3, cameras=2, history=1, horizon=8, image_size=32, instruction=True)
BACKBONE = BackboneConfig(
    VitConfig(siglip_layers(32, 1, 48, 2), 8, 4), TransformerConfig(64, 2, 96, 4, 1, 16), 257
)
EXPERT = TransformerConfig(32, 2, 64, 4, 1, 16, "adaptive")
MODELS = {
    "pi05": lambda: Pi05(Pi05Config(BACKBONE, EXPERT), SHAPES),
    "pi05, trained to continue": lambda: Pi05(Pi05Config(BACKBONE, EXPERT, max_committed=4), SHAPES),
    "flow": lambda: Flow(
        GenerativeConfig(NetworkConfig("mlp", 64, 2), VisionConfig(), max_committed=4), SHAPES
    ),
    "diffusion": lambda: Diffusion(
        DiffusionConfig(NetworkConfig("unet", 32, 2), VisionConfig(), preconditioned=True), SHAPES
    ),
}
every_model = pytest.mark.parametrize("name", MODELS)
on_gpu = pytest.param(
    CUDA, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"), id="cuda"
)
every_device = pytest.mark.parametrize("device", [pytest.param(CPU, id="replayed on the CPU"), on_gpu])


def build(name):
    torch.manual_seed(0)
    model = MODELS[name]()
    for weight in (weight for weight in model.parameters() if not weight.any()):
        torch.nn.init.normal_(weight, std=0.1)
    return model


def request(count, prompt, running=False):
    def everything(width):
        return torch.ones(count, width, dtype=torch.bool)

    observation = Observation(
        torch.randn(count, 1, 4),
        everything(4),
        torch.randint(256, (count, 1, 2, 32, 32, 3), dtype=torch.uint8),
        everything(2),
        torch.randint(1, 257, (count, prompt)),
        torch.zeros(count, 2, dtype=torch.int64),
        everything(3),
    )
    if running:
        weights = (torch.arange(8) < 2).float().repeat(count, 1)
        observation = replace(observation, previous=torch.randn(count, 8, 3), previous_weights=weights)
    return observation, torch.randn(count, 1, 8, 3)


def error(ours, reference):
    return float((ours - reference).norm() / reference.norm())


@every_model
def test_padding_to_a_bucket_changes_no_chunk(name):
    engine, (observation, noise) = Engine(build(name), CPU), request(3, 9, running=True)
    padded = buckets.pad(observation, noise)
    assert padded[0].prompt.shape == (4, 64)
    assert error(engine.sample(*padded)[:3], engine.sample(observation, noise)) < 1e-3


def test_warming_up_covers_every_request_within_its_limits():
    def shapes(observation, noise):
        return tuple(tensor.shape for tensor in buckets.pad(observation, noise)[0].tensors())

    prepared = {shapes(*variant) for variant in buckets.variants(build("flow"), *request(1, 7), 5, 200)}
    for count in range(1, 6):
        for length in (1, 32, 33, 64, 65, 129, 161, 200):
            assert {shapes(*request(count, length, running)) for running in (False, True)} <= prepared


@pytest.mark.parametrize("name", ["pi05", "diffusion"])
def test_bf16_rounds_only_the_large_matrices(name):
    model, asked = build(name), request(1, 9)
    exact, rounded = Engine(copy.deepcopy(model), CPU), Engine(model, CPU, "bf16")
    assert (exact.precision, rounded.precision) == ("float32", "bf16")  # Too small to gain by default.
    matrices = {weight for layer in matrices_of(model) for weight in layer.parameters()}
    assert {weight for weight in model.parameters() if weight.dtype == torch.bfloat16} == matrices
    assert 0 < error(rounded.sample(*asked), exact.sample(*asked)) < 0.03


@pytest.mark.parametrize("precision", ["fp8", "half"])
def test_a_precision_that_cannot_be_had_is_refused(precision):
    with pytest.raises(ActuoError, match=precision):
        Engine(build("flow"), CPU, precision)


class Replayer:
    """Like a graph, it fills the same tensors at each replay, by the operations that it recorded."""

    recordings = 0

    def __init__(self, device):
        self.active = nullcontext

    def staging(self, size):
        return torch.empty(size, dtype=torch.uint8)

    def record(self, function):
        Replayer.recordings += 1
        result, context = function(), copy_context()
        return lambda: self.fill(result, context.run(function)), result

    @torch.inference_mode()
    def fill(self, old, new):
        if isinstance(old, torch.Tensor):
            old.copy_(new)
        elif old is not None:
            for pair in zip(*(vars(x).values() if is_dataclass(x) else x for x in (old, new)), strict=True):
                self.fill(*pair)


def plain_and_fast(name, device, precision):
    model = build(name)
    plain, fast = Engine(copy.deepcopy(model), CPU), Engine(model, device, precision, device != CPU)
    if device == CPU:
        fast.use_graphs(Replayer, has_kernels=True)
    return plain, fast


@every_device
@every_model
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.01), ("bf16", 0.05)])
def test_graphs_follow_fresh_inputs(device, name, precision, tolerance):
    if (device, precision) == (CPU, "bf16"):
        pytest.skip("only the kernels differ, and they need a GPU")
    plain, fast = plain_and_fast(name, device, precision)
    requests = [request(*shape) for shape in [(1, 9), (3, 40), (1, 9, True), (1, 20), (3, 50), (1, 9, True)]]
    chunks = [fast.sample(*asked) for asked in requests]
    for asked, chunk in zip(requests, chunks, strict=True):
        assert error(chunk, plain.sample(*asked)) < tolerance
        assert torch.equal(chunk, fast.sample(*asked))
    assert fast.fused


@every_device
def test_graphed_decoding_gives_the_same_tokens_while_another_thread_samples(device):
    plain, fast = plain_and_fast("pi05", device, "float32")
    rule = Rule(slice(0, 257), torch.arange(257), torch.ones(257, dtype=torch.int64), 6)
    asked, left = [request(3, length) for length in (9, 70, 12, 9)], torch.tensor([6, 2, 4])
    with ThreadPoolExecutor(1) as other:
        chunks = [other.submit(fast.sample, *one) for one in asked]
        for observation, _ in asked:
            assert torch.equal(fast.decode(observation, rule, left), plain.decode(observation, rule, left))
    for chunk, one in zip(chunks, asked, strict=True):
        assert error(chunk.result(), plain.sample(*one)) < 0.01
    assert fast.fused


def test_nothing_is_recorded_after_warming_up():
    plain, fast = plain_and_fast("pi05, trained to continue", CPU, "float32")
    fast.warm_up(*request(1, 5), max_batch=2, longest_prompt=40)
    recorded, (observation, noise) = Replayer.recordings, request(2, 33, running=True)
    observation.camera_mask[:, 0] = False
    assert error(fast.sample(observation, noise), plain.sample(observation, noise)) < 1e-3
    assert Replayer.recordings == recorded


@every_device
@pytest.mark.parametrize("fault", ["wrong", "failing"])
def test_a_kernel_that_is_faulty_at_one_shape_is_left_out_there(device, fault, caplog):
    class Faulty(Operations):
        def attend(self, queries, *others):
            if PLAIN_ONLY.get() or len(queries) < 4:
                return super().attend(queries, *others)
            if fault == "failing":
                raise RuntimeError("no such instruction")
            return 3 * queries.flatten(2)

    plain, fast = plain_and_fast("pi05", device, "bf16")
    use_operations(fast.model, Faulty())
    for count in (1, 4, 4):
        asked = request(count, 9)
        assert error(fast.sample(*asked), plain.sample(*asked)) < 0.05
        assert fast.fused == (count == 1)
    assert caplog.text.count("The fused kernels do not work here") == 1


def test_without_graphs_calls_are_plain(monkeypatch, caplog):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(Replayer, "record", refuse)
    (plain, fast), asked = plain_and_fast("flow", CPU, "float32"), request(1, 9)
    assert error(fast.sample(*asked), plain.sample(*asked)) < 1e-3
    assert "CUDA graphs do not work here" in caplog.text
