"""A CPU's own forms of the operations give what the plain model gives."""

import copy
from dataclasses import replace

import pytest
import torch
from engine.test_engine import CPU, build, error, every_model, request
from vla.test_models import ANY_TOKEN, BACKBONE, CHAT, FROM_SCRATCH, LANGUAGE, full_batch, rt2

from actuo.devices import has_bf16
from actuo.engine import Engine
from actuo.kernels import host
from actuo.nn import decoding

LLAMA = replace(CHAT, language=replace(LANGUAGE, norm="rms", activation="silu"))


@pytest.fixture(autouse=True)
def every_matrix_counts_as_large(monkeypatch):
    monkeypatch.setattr(host, "_LARGE", 0)


@every_model
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bf16", 0.05)])
def test_chunks_are_the_plain_models(name, precision, tolerance):
    model = build(name)
    plain, fast = Engine(copy.deepcopy(model), CPU, fused=False), Engine(model, CPU, precision)
    for asked in (request(1, 9), request(3, 20), request(2, 9, running=True)):
        assert error(fast.sample(*asked), plain.sample(*asked)) < tolerance


@pytest.mark.parametrize("config", [BACKBONE, LLAMA, FROM_SCRATCH], ids=["gemma", "llama", "from scratch"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bf16", 0.05)])
@torch.inference_mode()
def test_a_lone_reader_gives_the_logits_of_one_whole_pass(config, precision, tolerance):
    plain = rt2(config).eval()
    backbone = Engine(copy.deepcopy(plain), CPU, precision).model.backbone
    # Its prompt is padded and a camera is masked, so that the memory has gaps.
    observation = full_batch().observation.map(lambda tensor: tensor[1:2])
    observation.camera_mask[0, 0], observation.prompt[0, -1] = False, 0
    answer = torch.tensor([[7, 230, 12, 12, 299, 5]])
    hidden = plain.backbone.predict(plain.read_prefix(observation), observation.prompt, answer)
    state = decoding.start(backbone, observation, ANY_TOKEN, torch.tensor([6]))
    tokens = backbone.embed_answer(torch.cat([state.last[None], answer[:, :-1] - 1], 1), torch.arange(6))
    logits = torch.cat([state.lone.read(token).clone() for token in tokens[0]])
    assert error(logits, plain.backbone.logits(hidden[0])) < tolerance


def test_a_sample_decodes_alone_as_it_does_in_a_batch_and_broken_weights_leave_gaps():
    engine, observation = Engine(rt2(LLAMA), CPU), full_batch().observation
    rule = replace(ANY_TOKEN, span=slice(20, 276), choices=torch.arange(0, 256, 2))
    left, first = torch.tensor([6, 2, 4]), observation.map(lambda tensor: tensor[:1])
    for row, tokens in enumerate(engine.decode(observation, rule, left)):
        alone = observation.map(lambda tensor, row=row: tensor[row : row + 1])
        assert torch.equal(engine.decode(alone, rule, left[row : row + 1])[0], tokens)
    engine.model.backbone.language.blocks[1].up.weight[0] = torch.inf
    assert not engine.decode(first, rule, left[:1]).any()


@pytest.mark.skipif(not has_bf16(CPU), reason="needs bf16 instructions")
@torch.inference_mode()
def test_packed_copies_keep_to_their_room_and_to_whole_matrices(monkeypatch):
    monkeypatch.setattr(host, "_PACKED_BYTES", 2 * 2 * 48 * 32)
    torch.manual_seed(0)
    operations, layers = host.HostOperations(), [torch.nn.Linear(32, 48).bfloat16() for _ in range(3)]
    for layer in layers:
        operations.prepare(layer)
        for rows, outputs in ((1, 16), (1, 48), (5, 48), (5, 16), (70, 48)):
            inputs = torch.randn(rows, 32).bfloat16()
            product = operations.product(inputs, layer.weight[:outputs], layer.bias[:outputs])
            assert error(product.float(), layer(inputs)[:, :outputs].float()) < 0.01
    assert [copy is not None for copy in operations._packed.values()] == [True, True, False]
