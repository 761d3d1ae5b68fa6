"""Actuo's side of the cases on the published sizes.

Weights and inputs are random, which changes no time. No dataset, simulator or network is needed.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from actuo.batch import Shapes
from actuo.bench.sides import DECODED_TOKENS, PROMPT_TOKENS, QuickWeights, median_ms
from actuo.checkpoint import Manifest
from actuo.codec import Codec
from actuo.codec.language import Wording
from actuo.codec.statistics import Statistics
from actuo.devices import pick_device
from actuo.embodiment import Camera, Embodiment, Part
from actuo.engine import Engine
from actuo.engine.precision import Precision
from actuo.models.chunk import NetworkConfig
from actuo.models.diffusion import DiffusionConfig
from actuo.models.pi05 import Pi05Config
from actuo.nn.backbone import PALIGEMMA, BackboneConfig
from actuo.nn.decoding import Rule
from actuo.nn.encoders import VisionConfig
from actuo.nn.expert import GEMMA_300M
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers
from actuo.policy import LocalPolicy
from actuo.tokens import Vocabulary

_SERVED_BATCH = 32  # The most that `actuo serve` prepares for by default.
SMOLVLM2 = BackboneConfig(
    VitConfig(siglip_layers(768, 12, 3072, 12), patch=16, grid=32),
    TransformerConfig(576, 30, 1536, 9, 3, 64, "rms", "silu", rope_base=1e5, eps=1e-5),
    vocabulary=49_280,
    merge=4,
    connector_bias=False,
    tied=False,
    scaled=False,
)


def chunk(family: str, precision: Precision = "auto", breadth: bool = False) -> dict[str, Any]:
    """Milliseconds per `infer`, and seconds until ready. On a GPU, `breadth` adds other kinds of call."""
    manifest = _pi05(PALIGEMMA) if family == "pi05" else _diffusion()
    model = random_model(manifest)
    began = time.perf_counter()
    engine = Engine(model, pick_device(), precision)
    policy = LocalPolicy(manifest, engine)
    policy.warm_up()
    result: dict[str, Any] = {
        "ready_s": time.perf_counter() - began,
        "precision": engine.precision,
        "fused": engine.fused,
    }
    observe = _observations(manifest)
    result |= {"ms": median_ms(lambda: partial(policy.infer, observe())), "deviation": engine.deviation}
    if breadth and engine.fused:
        running = {"committed": policy.infer(observe())["actions"][:4]}
        result["guided_ms"] = median_ms(lambda: partial(policy.infer, observe() | running))
        result["batch_8_ms"] = median_ms(
            lambda: partial(policy.infer_batch, [observe() for _ in range(8)], range(8))
        )
        if family == "pi05":
            result["token_ms"] = _token_ms(manifest, engine)
        began = time.perf_counter()
        policy.warm_up(_SERVED_BATCH)
        result["batches_ready_s"] = time.perf_counter() - began
    return result


def decoding() -> dict[str, Any]:
    """Milliseconds per token, for a model of SmolVLM2-256M's sizes."""
    manifest = _pi05(SMOLVLM2)
    engine = Engine(random_model(manifest), pick_device())
    return {"ms": _token_ms(manifest, engine), "precision": engine.precision, "fused": engine.fused}


def _token_ms(manifest: Manifest, engine: Engine) -> float:
    """What each token after the first adds, over the whole vocabulary."""
    [codec], rows = manifest.codecs, manifest.model.backbone.vocabulary
    observation = codec.encode(codec.read(_observations(manifest)()), manifest.language)
    rule = Rule(slice(0, rows), torch.arange(rows), torch.ones(rows, dtype=torch.int64), 1 + DECODED_TOKENS)
    one, all_of_them = (
        median_ms(lambda count=count: partial(engine.decode, observation, rule, torch.tensor([count])))  # type: ignore[misc]
        for count in (1, rule.limit)
    )
    return (all_of_them - one) / DECODED_TOKENS


def _pi05(backbone: BackboneConfig) -> Manifest:
    """The released size; or, on another backbone, one small view and no expert."""
    released = backbone is PALIGEMMA
    shapes = Shapes(8, 32, 3 if released else 1, 1, 50, 224 if released else 128, instruction=True)
    config = Pi05Config(backbone, GEMMA_300M if released else None)
    vocabulary = Vocabulary.fit(["Task: go, State: ;\nAction: "] * 2)
    return Manifest("pi05", config, 10, (_codec(shapes, 7),), wording=Wording(), vocabulary=vocabulary)


def _diffusion() -> Manifest:
    """The paper's size for Push-T, with ten DDIM steps."""
    vision = VisionConfig((64, 128, 256, 512), 2, "classic", crop=84 / 96)
    config = DiffusionConfig(NetworkConfig("unet", 512, 3), vision, spacing="leading")
    return Manifest("diffusion", config, 8, (_codec(Shapes(2, 2, 1, 2, 16, 96), 2),))


def _codec(shapes: Shapes, actions: int) -> Codec:
    cameras = tuple(Camera(f"camera_{number}") for number in range(shapes.cameras))
    parts = (Part("action", size=actions),), (Part("state", size=shapes.state),)
    embodiment = Embodiment("random", *parts, cameras, widths={"action": actions, "state": shapes.state})
    state, action = (Statistics.of(np.outer([-1, 1], np.ones(size))) for size in (shapes.state, actions))
    return Codec(embodiment, shapes, "range", state, action, (0.0,) * actions, tuple(range(shapes.cameras)))


def random_model(manifest: Manifest) -> Any:
    with torch.device(pick_device()), QuickWeights():
        model = manifest.build_model()
        for weight in model.parameters():
            if not weight[:1].any():  # Layers that start at zero would hide the rest from the engine's check.
                torch.nn.init.normal_(weight, std=0.3 / weight[0].numel() ** 0.5)
    return model


def _observations(manifest: Manifest) -> Callable[[], dict[str, Any]]:
    [codec], shapes, generator = manifest.codecs, manifest.shapes, np.random.default_rng(0)
    frames, prompt = (shapes.history, shapes.image_size, shapes.image_size, 3), "go"

    def observe() -> dict[str, Any]:
        pictures = {
            c.key: generator.integers(256, size=frames, dtype=np.uint8) for c in codec.embodiment.cameras
        }
        return pictures | {
            "state": generator.uniform(-1, 1, (shapes.history, shapes.state)),
            "prompt": prompt,
        }

    while (
        manifest.language
        and codec.encode(codec.read(observe()), manifest.language).prompt.shape[1] < PROMPT_TOKENS
    ):
        prompt += " go"
    return observe
