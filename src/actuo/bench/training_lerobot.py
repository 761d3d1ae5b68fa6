"""LeRobot's training step for the paper's diffusion policy: `PYTHON training_lerobot.py JOBS REPLY`.

It runs in LeRobot's environment, and does what `lerobot-train` does with a batch, which keeps no average.
"""

import json
import statistics
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy


def time_steps(batch_size: int, steps: int) -> dict[str, float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    config = DiffusionConfig(
        input_features={
            "observation.images.top": PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
            "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        device=device,
        horizon=16,
        n_action_steps=8,
        crop_shape=(84, 84),
        pretrained_backbone_weights=None,
        use_group_norm=True,
    )
    policy = DiffusionPolicy(config).to(device).train()
    optimiser = config.get_optimizer_preset().build(policy.parameters())
    warm_ups, times = 4 if device == "cuda" else 1, []
    for _ in range(warm_ups + steps):
        batch = {
            "observation.images.top": torch.rand(batch_size, 2, 3, 96, 96, device=device),
            "observation.state": torch.rand(batch_size, 2, 2, device=device),
            "action": torch.rand(batch_size, 16, 2, device=device),
            "action_is_pad": torch.zeros(batch_size, 16, dtype=torch.bool, device=device),
        }
        began = time.perf_counter()
        loss, _ = policy.forward(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 10.0)
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
        times.append(time.perf_counter() - began)
    return {"ms": 1000 * statistics.median(times[warm_ups:])}


if __name__ == "__main__":
    results = [time_steps(**job) for job in json.loads(sys.argv[1])]
    Path(sys.argv[2]).write_text(
        json.dumps({"results": results, "versions": {"lerobot": version("lerobot")}})
    )
