"""The attention pattern, the losses and their gradients, on small random models."""

from dataclasses import replace

import pytest
import torch
from synthetic import random_batch
from torch.nn import functional

from actuo.batch import Exchange, Shapes, pad_length
from actuo.kernels.plain import Operations
from actuo.models.pi05 import Pi05, Pi05Config
from actuo.models.rt2 import Rt2
from actuo.models.vla import Augmentation, VlaConfig
from actuo.nn import augment, decoding, token_loss
from actuo.nn.backbone import BackboneConfig, Template
from actuo.nn.decoding import Rule
from actuo.nn.numbers import NumbersConfig, Scale
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers

SHAPES = Shapes(state=3, action=3, cameras=2, history=1, horizon=4, image_size=16, instruction=True)
LANGUAGE = TransformerConfig(32, 3, 48, heads=4, key_heads=2, head_size=8)
BACKBONE = BackboneConfig(VitConfig(siglip_layers(16, 1, 32, 2), patch=8, grid=2), LANGUAGE, vocabulary=300)
FROM_SCRATCH = replace(
    BACKBONE,
    vision=replace(BACKBONE.vision, stem=(8, 8)),
    numbers=NumbersConfig(Scale(0, 200), 3, (Scale(200, 64),)),
    pointers=2,
)
CHAT = replace(BACKBONE, template=Template(2, 2, 1, causal=True), tied=False, scaled=False)
ANY_TOKEN = Rule(slice(0, 300), torch.arange(300), torch.ones(300, dtype=torch.int64), limit=6)


def randomised(model):
    """An expert's gates start at zero, where it would read nothing of the backbone."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data = 0.3 * torch.randn(parameter.shape, generator=generator)
    return model


def pi05(backbone=BACKBONE, **options):
    return randomised(
        Pi05(Pi05Config(backbone, replace(LANGUAGE, width=16, norm="adaptive"), **options), SHAPES)
    )


def rt2(backbone=BACKBONE):
    return randomised(Rt2(VlaConfig(backbone), SHAPES))


def decode(backbone, observation, rule, left):
    state = decoding.start(backbone, observation, rule, left)
    return decoding.finish(state, rule, lambda: decoding.step(backbone, state, rule))


def full_batch():
    batch = random_batch(SHAPES)
    tokens = torch.randint(1, 301, (3, 5), generator=torch.Generator().manual_seed(1))
    tokens[1:, 3:] = 0
    subtasks = Exchange(batch.observation, tokens.roll(1, 0))
    return replace(batch, tokens=tokens, subtasks=subtasks, points=torch.full((3, 2, 2), 0.3))


def loss_of(model, batch):
    torch.manual_seed(0)
    return model.loss(batch)


def gradients_of(model, term):
    named = dict(model.named_parameters())
    found = torch.autograd.grad(term, list(named.values()), materialize_grads=True, retain_graph=True)
    return dict(zip(named, found, strict=True))


class UnderMask(Operations):
    """Attention as a textbook has it, for one whole sequence."""

    def __init__(self, visible):
        self.visible = visible

    def attend(self, queries, own, earlier, real, causal):
        keys, values = (each.repeat_interleave(queries.shape[2] // each.shape[2], dim=2) for each in own)
        scores = torch.einsum("bqhd,bkhd->bhqk", queries, keys) / queries.shape[3] ** 0.5
        weights = scores.masked_fill(~self.visible, -torch.inf).softmax(-1)
        return torch.einsum("bhqk,bkhd->bqhd", weights, values).flatten(2)


def joint_logits(backbone, observation, row, answer):
    """One pass over a row's pictures, prompt and answer, with no padding, no cache and the paper's mask."""
    template, prompt = backbone.config.template, observation.prompt[row]
    text = backbone.embed(prompt[prompt > 0] - 1)
    marks = [template.opening, template.before, template.after]
    opening, before, after, question = text.split([*marks, len(text) - sum(marks)])
    pictures = backbone.connect(backbone.vision(observation.images[row, -1][observation.camera_mask[row]]))
    prefix = torch.cat([opening, *(part for seen in pictures for part in (before, seen, after)), question])
    tokens = torch.cat([prefix, backbone.embed(answer[:-1] - 1)])[None]
    visible = torch.ones(tokens.shape[1], tokens.shape[1], dtype=torch.bool).tril()
    visible[:, : len(prefix)] |= not template.causal
    for block in backbone.language.blocks:
        block.operations = UnderMask(visible)
    hidden = backbone.language(tokens, backbone.language.layout(tokens))[0]
    for block in backbone.language.blocks:
        del block.operations
    return backbone.logits(hidden[0, len(prefix) - 1 :])


@pytest.mark.parametrize("config", [BACKBONE, CHAT], ids=["bidirectional", "chat"])
@torch.no_grad()
def test_cached_decoding_and_training_equal_one_full_pass(config):
    model, observation = rt2(config), full_batch().observation
    backbone = model.backbone
    decoded = decode(backbone, observation, ANY_TOKEN, torch.tensor([6, 6, 6]))
    taught = backbone.logits(backbone.predict(model.read_prefix(observation), observation.prompt, decoded))
    assert len(decoded.unique()) > 3
    for row, answer in enumerate(decoded):
        logits = joint_logits(backbone, observation, row, answer)
        assert torch.equal(logits.argmax(-1) + 1, answer)
        torch.testing.assert_close(taught[row], logits, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_model_from_scratch_decodes_what_training_predicts_and_each_row_ends_by_itself():
    model, observation = rt2(FROM_SCRATCH), full_batch().observation
    decoded = decode(model.backbone, observation, ANY_TOKEN, torch.tensor([6, 2, 4]))
    assert (decoded > 0).sum(1).tolist() == [6, 2, 4]
    hidden = model.backbone.predict(model.read_prefix(observation), observation.prompt, decoded)
    assert torch.equal((model.backbone.logits(hidden).argmax(-1) + 1) * (decoded > 0), decoded)


def test_the_expert_never_sees_the_fast_tokens_and_they_never_see_the_expert():
    model, batch = pi05(), full_batch()
    terms = loss_of(model, batch)
    other_tokens = loss_of(model, replace(batch, tokens=batch.tokens.roll(1, 0)))
    assert other_tokens["flow"] == terms["flow"]
    assert other_tokens["tokens"] != terms["tokens"]
    other_actions = loss_of(model, replace(batch, actions=-batch.actions))
    assert other_actions["flow"] != terms["flow"]
    assert other_actions["tokens"] == terms["tokens"]


@pytest.mark.parametrize("insulated", [True, False])
def test_insulation_stops_exactly_the_flow_loss_at_the_backbone(insulated):
    model = pi05(insulated=insulated, draws=2)
    terms = loss_of(model, full_batch())
    reached = {
        term: {name.split(".")[0] for name, gradient in gradients_of(model, loss).items() if gradient.any()}
        for term, loss in terms.items()
    }
    flow = {"expert"} if insulated else {"expert", "backbone"}
    assert reached == {"flow": flow, "tokens": {"backbone"}, "subtasks": {"backbone"}}


def test_the_flow_loss_is_weighed_by_alpha():
    plain, weighed = (loss_of(pi05(flow_weight=alpha), full_batch()) for alpha in (1, 10))
    torch.testing.assert_close(weighed, plain | {"flow": 10 * plain["flow"]})


@pytest.mark.parametrize("make", [pi05, rt2, lambda: pi05(FROM_SCRATCH, max_committed=2, masks_padding=True)])
def test_padding_changes_neither_the_loss_nor_a_gradient(make):
    model, batch = make(), full_batch()
    seen = batch.observation
    images = seen.images.where(seen.camera_mask[:, None, :, None, None, None], 255 - seen.images)
    seen = replace(seen, images=images, prompt=pad_length(seen.prompt, 16))
    actions = batch.actions.where(batch.step_mask[..., None] & seen.action_mask[:, None], 1e6)
    subtasks = Exchange(seen, pad_length(batch.subtasks.answer, 8))
    padded = replace(
        batch, observation=seen, actions=actions, tokens=pad_length(batch.tokens, 8), subtasks=subtasks
    )
    ours, theirs = (sum(loss_of(model, each).values()) for each in (batch, padded))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(gradients_of(model, ours), gradients_of(model, theirs), atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_sampling_reads_the_prefix_once_and_ignores_the_noise_of_absent_dimensions():
    model, observation, calls = pi05(masks_padding=True).eval(), full_batch().observation, []
    model.backbone.language.register_forward_hook(lambda *_: calls.append(1))
    noise = torch.randn(3, 1, 4, 3, generator=torch.Generator().manual_seed(0))
    chunk = model.sample(observation, noise)
    assert len(calls) == 1
    other = model.sample(observation, noise.where(observation.action_mask[:, None, None], 9))
    assert torch.equal(chunk[..., :2], other[..., :2])


def test_samples_without_tokens_add_nothing_to_their_loss():
    model, batch = rt2(), full_batch()
    some = replace(batch, tokens=batch.tokens * torch.tensor([[1], [0], [1]]))
    torch.testing.assert_close(
        loss_of(model, some)["tokens"], loss_of(model, batch.map(lambda t: t[::2]))["tokens"]
    )


def test_the_loss_in_pieces_equals_plain_cross_entropy(monkeypatch):
    generator, answer = torch.Generator().manual_seed(0), full_batch().tokens
    inputs = [torch.randn(shape, generator=generator, requires_grad=True) for shape in ((3, 5, 8), (300, 8))]
    plain = functional.cross_entropy(
        (inputs[0] @ inputs[1].T).flatten(0, 1), answer.flatten() - 1, ignore_index=-1
    )
    monkeypatch.setattr(token_loss, "MAX_LOGITS", 900)
    pieced = token_loss.token_loss(*inputs, answer)
    torch.testing.assert_close(pieced, plain)
    torch.testing.assert_close(torch.autograd.grad(pieced, inputs), torch.autograd.grad(plain, inputs))


def test_only_training_moves_frames_and_never_those_that_boxes_lie_on():
    batch, still, moving = full_batch(), pi05(), pi05(augmentation=Augmentation(crop=0.8, degrees=5))
    plain, moved = loss_of(still, batch), loss_of(moving, batch)
    assert moved["tokens"] != plain["tokens"]
    assert moved["subtasks"] == plain["subtasks"]
    assert loss_of(moving.eval(), batch) == plain


def test_a_warp_keeps_a_window_of_the_frame():
    ramp = torch.arange(100.0).expand(64, 100, 100)[..., None].expand(-1, -1, -1, 3)
    torch.testing.assert_close(augment.warp(ramp, 1, 0), ramp, atol=1e-3, rtol=0)
    torch.manual_seed(0)
    rows = augment.warp(ramp, 0.9, 0)[:, 50, 1:-1, 0]
    torch.testing.assert_close(rows.diff(), torch.full((64, 97), 0.9), atol=1e-3, rtol=0)
    assert 7 < rows[:, 0].max() - rows[:, 0].min() <= 10
