"""The peers' side of the cases on the published sizes, run in LeRobot's environment.

Inputs are on the device already, and are neither normalised nor tokenised, so these times are a little short
of a whole call's. Each runs in its default type, or with `bf16` in that type, in its own way of allowing it.
"""

from functools import partial
from typing import Any

import torch
from lerobot.configs import FeatureType, PolicyFeature

from actuo.bench.sides import DECODED_TOKENS, PROMPT_TOKENS, QuickWeights, median_ms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True  # As in LeRobot's commands.


@torch.inference_mode()
def chunk(family: str, bf16: bool = False) -> dict[str, Any]:
    policy, batch = _pi05(bf16 or DEVICE == "cuda") if family == "pi05" else _diffusion(1)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16 and family != "pi05"):
        return {"ms": median_ms(lambda: lambda: policy.eval().predict_action_chunk(dict(batch)).cpu())}


@torch.inference_mode()
def decoding(bf16: bool = False) -> dict[str, Any]:
    """`generate` on the language model of SmolVLM2-256M, which is all that runs after the first token."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 576, "num_hidden_layers": 30, "intermediate_size": 1536, "vocab_size": 49_280}
    config = LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, eos_token_id=None)
    with QuickWeights():
        model = LlamaForCausalLM(config).to(DEVICE, torch.bfloat16 if bf16 else torch.float32).eval()
    ids = torch.randint(5, 40_000, (1, 4 + PROMPT_TOKENS), device=DEVICE)

    def generating(count: int) -> float:
        return median_ms(lambda: lambda: model.generate(ids, max_new_tokens=count, do_sample=False).cpu())

    return {"ms": (generating(1 + DECODED_TOKENS) - generating(1)) / DECODED_TOKENS}


def time_diffusion(batch_size: int, bf16: bool = False) -> dict[str, Any]:
    """What `lerobot-train` does with a batch. It keeps no average of the weights."""
    policy, batch = _diffusion(batch_size)
    batch["action"] = torch.rand(batch_size, 16, 2, device=DEVICE)
    batch["action_is_pad"] = torch.zeros(batch_size, 16, dtype=torch.bool, device=DEVICE)
    return _time_steps(policy, batch, bf16)


def time_pi05(batch_size: int) -> dict[str, Any]:
    """The same for π0.5 with two views, in bf16 and recomputing activations."""
    policy, batch = _pi05(True, batch_size, views=2, gradient_checkpointing=True)
    return _time_steps(policy, batch | {"action": torch.randn(batch_size, 50, 7, device=DEVICE)}, False)


def _time_steps(policy: Any, batch: dict[str, torch.Tensor], bf16: bool) -> dict[str, Any]:
    optimiser = policy.config.get_optimizer_preset().build(policy.train().parameters())

    def step(batch: dict[str, torch.Tensor]) -> float:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
            loss, _ = policy.forward(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 10.0)
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return {"ms": median_ms(lambda: partial(step, batch))}


def _pi05(bf16: bool, size: int = 1, views: int = 3, **options: bool) -> tuple[Any, dict[str, torch.Tensor]]:
    from lerobot.policies.pi05 import PI05Config, PI05Policy

    config = PI05Config(**_features(views, 224, 8, 7), dtype="bfloat16" if bf16 else "float32", **options)
    with torch.device(DEVICE), QuickWeights():
        batch = {key: torch.rand(size, 3, 224, 224) for key in config.image_features}
        batch["observation.language.tokens"] = torch.randint(5, 60, (size, 200))
        batch["observation.language.attention_mask"] = torch.arange(200).repeat(size, 1) < PROMPT_TOKENS
        return PI05Policy(config), batch


def _diffusion(size: int) -> tuple[Any, dict[str, torch.Tensor]]:
    from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
    from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy

    config = DiffusionConfig(
        **_features(1, 96, 2, 2),
        horizon=16,
        n_action_steps=8,
        crop_shape=(84, 84),
        pretrained_backbone_weights=None,
        use_group_norm=True,
        noise_scheduler_type="DDIM",
        num_inference_steps=10,
    )
    with torch.device(DEVICE):
        batch = {"observation.images.c0": torch.rand(size, 2, 3, 96, 96)}
        batch["observation.state"] = torch.rand(size, 2, 2)
    with QuickWeights():
        return DiffusionPolicy(config).to(DEVICE), batch


def _features(views: int, size: int, state: int, action: int) -> dict[str, Any]:
    picture = PolicyFeature(FeatureType.VISUAL, (3, size, size))
    inputs = {f"observation.images.c{number}": picture for number in range(views)}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (state,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (action,))}
    return {"input_features": inputs, "output_features": outputs, "device": DEVICE}
