"""What must hold for every family over chunks, on every network. tests/vla has the same for the rest."""

from dataclasses import replace

import pytest
import torch
from synthetic import random_batch

from actuo.batch import Shapes
from actuo.models import FAMILIES
from actuo.models.chunk import ChunkModel, NetworkConfig, discounted
from actuo.models.continuation import Committed
from actuo.nn import augment
from actuo.nn.encoders import VisionConfig, spatial_softmax

SHAPES = Shapes(
    state=3, action=3, cameras=2, history=2, horizon=6, image_size=16, instruction=True, tagged=True
)
NETWORKS = ("mlp", "unet", "transformer")
CHUNK_FAMILIES = [name for name, family in FAMILIES.items() if issubclass(family, ChunkModel)]
every_model = pytest.mark.parametrize(
    ("family", "network"), [(f, n) for f in CHUNK_FAMILIES for n in NETWORKS]
)


def build(family, network):
    torch.manual_seed(0)
    config = FAMILIES[family].Config(NetworkConfig(network, 16, 2), VisionConfig(widths=(8, 8), keypoints=4))
    return FAMILIES[family](config, SHAPES)


def loss_and_gradients(model, batch):
    torch.manual_seed(1)
    loss = sum(model.loss(batch).values())
    return loss, *torch.autograd.grad(loss, list(model.parameters()))  # Fails if any weight goes unused.


def with_padding(batch, value):
    seen = batch.observation
    observation = replace(
        seen,
        state=seen.state.where(seen.state_mask[:, None], value),
        images=seen.images.where(seen.camera_mask[:, None, :, None, None, None], 77),
    )
    real = batch.step_mask[..., None] & seen.action_mask[:, None]
    actions, rest = batch.actions.where(real, value), batch.rest.where(seen.action_mask, value)
    return replace(batch, observation=observation, actions=actions, rest=rest)


@every_model
def test_padding_changes_neither_loss_nor_gradients(family, network):
    model, batch = build(family, network), random_batch(SHAPES)
    expected = loss_and_gradients(model, batch)
    for value in (1e6, torch.nan):
        torch.testing.assert_close(
            loss_and_gradients(model, with_padding(batch, value)), expected, atol=0, rtol=0
        )


@every_model
@torch.no_grad()
def test_a_sample_uses_every_real_input_and_nothing_else(family, network):
    model, batch = build(family, network).eval(), random_batch(SHAPES)
    seen, noise = batch.observation, torch.randn(3, 1, 6, 3)
    chunk = model.sample(seen, noise)
    assert chunk.shape == (3, 6, 3)
    changes = {
        "state": seen.state + 1,
        "images": seen.images // 2,
        "prompt": seen.prompt // 2,
        "tags": seen.tags + 1,
    }
    for name, changed in changes.items():
        assert not torch.equal(model.sample(replace(seen, **{name: changed}), noise), chunk), name
    # Sample 1 alone, with its prompt unpadded and other noise in the dimension that its robot lacks.
    alone = with_padding(batch, 1e6).observation.map(lambda tensor: tensor[1:2])
    noise[..., 2] = 5
    single = model.sample(replace(alone, prompt=alone.prompt[:, :-1]), noise[1:2])
    torch.testing.assert_close(single[0, :, :2], chunk[1, :, :2], atol=1e-4, rtol=0)


@every_model
def test_bf16_gives_a_float32_loss_close_to_the_exact_one(family, network):
    model, batch = build(family, network), random_batch(SHAPES)
    with torch.autocast("cpu", torch.bfloat16):
        loss, *gradients = loss_and_gradients(model, batch)
    assert {tensor.dtype for tensor in (loss, *gradients)} == {torch.float32}
    assert loss.item() == pytest.approx(loss_and_gradients(model, batch)[0].item(), rel=0.05)


@pytest.mark.parametrize("network", NETWORKS)
@torch.no_grad()
def test_each_step_carries_its_own_noise_level(network):
    model, batch = build("flow", network).eval(), random_batch(SHAPES)
    context = model.encoder(batch.observation)

    def predict(levels):
        return model.predict(
            batch.actions, torch.tensor([levels] * 3), context, batch.observation.action_mask
        )

    shared = predict([0.7])
    torch.testing.assert_close(predict([0.7] * 6), shared, atol=1e-5, rtol=0)
    first_clean, second_clean = predict([0] + [0.7] * 5), predict([0.7, 0] + [0.7] * 4)
    assert min((first_clean - shared).abs().max(), (first_clean - second_clean).abs().max()) > 1e-3


def test_the_discount_counts_from_the_first_free_step():
    errors = torch.ones(2, 3, 1)
    committed = Committed(errors, torch.tensor([[False, False, False], [True, False, False]]))
    weights = discounted(errors, 0.5, committed)[..., 0]
    assert weights[0].tolist() == pytest.approx([12 / 7, 6 / 7, 3 / 7])
    assert torch.equal(weights[1, 1:], weights[0, :2])


@pytest.mark.parametrize("present", [[True, False, True], [False] * 3])
def test_absent_cameras_are_passed_over_with_no_change_to_the_features(present):
    encoder, seen = build("flow", "mlp").encoder.eval(), random_batch(SHAPES).observation
    seen = replace(seen, camera_mask=torch.tensor([[True] * 3, present]).T)
    text, encoded = encoder.text(seen.prompt), []
    views = [camera(seen.images[:, :, slot], text) for slot, camera in enumerate(encoder.cameras)]
    encoder.cameras[1].register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    torch.testing.assert_close(encoder(seen), encoder._join(seen, views, text))
    assert sum(encoded) == sum(present)
    torch.autograd.grad(encoder.train()(seen).sum(), list(encoder.parameters()))  # Fails if any goes unused.


def test_spatial_softmax_finds_a_peak():
    heatmaps = torch.zeros(1, 1, 5, 9)
    heatmaps[0, 0, 1, 8] = 50
    assert spatial_softmax(heatmaps).flatten().tolist() == pytest.approx([1, -0.5])


def test_a_training_crop_is_a_window_that_holds_still_over_the_history():
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.arange(12), torch.arange(12), indexing="ij")
    frames = torch.stack([rows, columns, rows], dim=-1).expand(200, 2, 12, 12, 3).to(torch.uint8)
    crops = augment.crop(frames, (2, 2, 8, 8), shift=2)
    corners = [tuple(corner) for corner in crops[:, 0, 0, 0, :2].tolist()]
    assert set(corners) == {(top, left) for top in range(5) for left in range(5)}
    for crop, (top, left) in zip(crops, corners, strict=True):
        assert torch.equal(crop, frames[0, :, top : top + 8, left : left + 8])
    assert torch.equal(augment.crop(frames, (2, 2, 8, 8), shift=0), frames[:, :, 2:10, 2:10])
