import pytest
import torch
from safetensors.torch import load_file
from synthetic import random_batch
from torch.nn import functional

from actuo import ActuoError
from actuo.hub import locate
from actuo.recipes import Choices, make_plan
from actuo.training.initial import initial_model
from actuo.training.plan import fit_manifest
from actuo.training.sources import open_sources

RESNET = "timm/resnet18.a1_in1k"


def plan_and_manifest(real_data, embodiment, **choices):
    sources = open_sources([str(real_data("pusht.zarr"))], [embodiment])
    plan = make_plan("diffusion", sources, Choices(**choices))
    return plan, fit_manifest(plan, sources)


@pytest.mark.parametrize(
    ("embodiment", "network", "millions"),
    [("pusht-pixels", None, 263), ("pusht-state", None, 65), ("pusht-state", "transformer", 9)],
)
def test_the_published_sizes(real_data, embodiment, network, millions):
    plan, manifest = plan_and_manifest(real_data, embodiment, preset="paper", network=network)
    assert (plan.history, plan.horizon, plan.execute, plan.model.sampler) == (2, 16, 8, "ddpm")
    with torch.device("meta"):
        model = manifest.build_model()
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions
    loss = model.loss(random_batch(manifest.shapes).to(torch.device("meta")))
    assert loss["noise"].shape == ()


def plain_resnet_18(weights, images):
    """The published architecture, straight from its file of weights."""

    def unit(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics
        )

    x = functional.max_pool2d(unit(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
        halves = f"{name}.downsample.0.weight" in weights
        y = unit(x, f"{name}.conv1", f"{name}.bn1", 1 + halves).relu()
        skip = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if halves else x
        x = (unit(y, f"{name}.conv2", f"{name}.bn2", 1) + skip).relu()
    return x


@torch.no_grad()
def test_pretrained_resnet_weights_load_by_name(real_data):
    try:
        weights = load_file(locate(RESNET, "model", ["model.safetensors"]) / "model.safetensors")
    except ActuoError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    plan, manifest = plan_and_manifest(real_data, "pusht-pixels", vision_weights=RESNET)
    backbone = initial_model(plan, manifest, None).train().encoder.cameras[0].backbone
    images = torch.randn(2, 3, 96, 96)
    torch.testing.assert_close(backbone(images), plain_resnet_18(weights, images))
