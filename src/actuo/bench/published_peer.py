"""The peers' side of the cases on the published sizes: `PYTHON published_peer.py JOBS REPLY`.

It runs in LeRobot's environment, so it imports nothing of Actuo's. Inputs are on the device already, and
are neither normalised nor tokenised, so these times are a little short of a whole call's.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lerobot.configs import FeatureType, PolicyFeature

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_PROMPT_TOKENS, _DECODED_TOKENS = 48, 32
_CALLS, _MAX_S = 20, 10.0


def chunk(family: str) -> dict[str, Any]:
    policy, batch = _pi05() if family == "pi05" else _diffusion()
    return {"ms": _median_ms(lambda: policy.eval().predict_action_chunk(dict(batch)).cpu())}


def decoding() -> dict[str, Any]:
    """`generate` on the language model of SmolVLM2-256M, which is all that runs after the first token."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 576, "num_hidden_layers": 30, "intermediate_size": 1536, "vocab_size": 49_280}
    config = LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, eos_token_id=None)
    model = LlamaForCausalLM(config).to(DEVICE).eval()
    ids = torch.randint(5, 40_000, (1, 4 + _PROMPT_TOKENS), device=DEVICE)

    def generating(count: int) -> float:
        return _median_ms(lambda: model.generate(ids, max_new_tokens=count, do_sample=False).cpu())

    return {"ms": (generating(1 + _DECODED_TOKENS) - generating(1)) / _DECODED_TOKENS}


def _pi05() -> tuple[Any, dict[str, torch.Tensor]]:
    """In bf16 on a GPU, and else in its default, float32."""
    from lerobot.policies.pi05 import PI05Config, PI05Policy

    config = PI05Config(**features(3, 224, 8, 7), dtype="bfloat16" if DEVICE == "cuda" else "float32")
    with torch.device(DEVICE):
        batch = {key: torch.rand(1, 3, 224, 224) for key in config.image_features}
        batch["observation.language.tokens"] = torch.randint(5, 200_000, (1, 200))
        batch["observation.language.attention_mask"] = torch.arange(200)[None] < _PROMPT_TOKENS
        return PI05Policy(config), batch


def _diffusion() -> tuple[Any, dict[str, torch.Tensor]]:
    from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
    from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy

    config = DiffusionConfig(
        **features(1, 96, 2, 2),
        horizon=16,
        n_action_steps=8,
        crop_shape=(84, 84),
        pretrained_backbone_weights=None,
        use_group_norm=True,
        noise_scheduler_type="DDIM",
        num_inference_steps=10,
    )
    batch = {"observation.images.c0": torch.rand(1, 2, 3, 96, 96), "observation.state": torch.rand(1, 2, 2)}
    return DiffusionPolicy(config).to(DEVICE), {key: value.to(DEVICE) for key, value in batch.items()}


def features(views: int, size: int, state: int, action: int) -> dict[str, Any]:
    picture = PolicyFeature(FeatureType.VISUAL, (3, size, size))
    inputs = {f"observation.images.c{number}": picture for number in range(views)}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (state,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (action,))}
    return {"input_features": inputs, "output_features": outputs, "device": DEVICE}


@torch.inference_mode()
def _median_ms(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while len(times) < _CALLS and (sum(times) < _MAX_S or not times):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True  # As LeRobot's own commands set them.
    torch.backends.cuda.matmul.allow_tf32 = True
    results = [globals()[job.pop("do")](**job) for job in json.loads(sys.argv[1])]
    Path(sys.argv[2]).write_text(
        json.dumps({"results": results, "versions": {"lerobot": version("lerobot")}})
    )
