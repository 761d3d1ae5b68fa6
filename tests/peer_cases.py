"""Checkpoints of LeRobot and openpi to import, and their inputs. Both sides of a comparison read this file.

Weights and observations are functions of a name, so a recorded case needs to store neither.
"""

import json
import math
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parent / "importers" / "recorded"
STATE, ENVIRONMENT = "observation.state", "observation.environment_state"
TOP, WRIST = "observation.images.top", "observation.images.wrist"
PROMPT = " Put the Tea_box in\nthe tote "
# Width, depth, MLP and head size of the language model and the expert; then the vision tower's first three.
TINY = ((48, 2, 96, 16), (32, 2, 64, 16), (32, 2, 64))
SMALL = ((256, 4, 1024, 32), (128, 4, 512, 32), (128, 3, 512))


@dataclass(frozen=True)
class Case:
    kind: str  # diffusion, pi05 or openpi
    config: dict = field(default_factory=dict)  # Where it differs from LeRobot's defaults.
    cameras: dict = field(default_factory=dict)  # The height and width of each key that the robot sends.
    vectors: dict = field(default_factory=lambda: {STATE: 5})
    action: int = 4
    renames: dict = field(default_factory=dict)  # From the robot's keys to the model's.
    version: str = "0.6.1"
    sizes: tuple | None = TINY  # Of a π0.5; None for the released ones.
    embodiment: str | None = None  # Where the checkpoint does not show it.
    recorded: bool = True  # Whether tests/importers/recorded has it.


def _modes(visual, state, action, **more):
    return {"normalization_mapping": {"VISUAL": visual, "STATE": state, "ACTION": action, **more}}


_SMALL = {"down_dims": (16, 32), "horizon": 8, "n_action_steps": 7, "diffusion_step_embed_dim": 16}
_DDIM = {"noise_scheduler_type": "DDIM", "num_inference_steps": 10}
_PUSHT = {"cameras": {"observation.image": (96, 96)}, "vectors": {STATE: 2}, "action": 2}
_JOINTS = ["pan.pos", "lift.pos", "Gripper.pos", "roll.pos"]
_DROID = {"observation/exterior_image_1_left": (180, 320), "observation/wrist_image_left": (224, 224)}
_THREE = dict.fromkeys([TOP, WRIST, "observation.images.side"], (480, 640))

CASES = {
    "pusht-v0.3": Case("diffusion", _SMALL, version="0.3.3", **_PUSHT),
    "two-cameras": Case("diffusion", _SMALL | _DDIM, {TOP: (72, 104), WRIST: (72, 104)}),
    "resized": Case(
        "diffusion",
        _SMALL
        | _modes("MIN_MAX", "MEAN_STD", "QUANTILES", ENV="QUANTILE10")
        | {"resize_shape": (80, 100), "crop_ratio": 0.92, "n_obs_steps": 3, "n_action_steps": 6}
        | {"use_group_norm": True, "use_separate_rgb_encoder_per_camera": False}
        | {"prediction_type": "sample", "num_inference_steps": 25, "spatial_softmax_num_keypoints": 8},
        {"observation.images.front": (150, 130), WRIST: (150, 130)},
        {STATE: 5, ENVIRONMENT: 3},
        renames={"observation.images.front": TOP},
    ),
    "keypoints": Case(
        "diffusion",
        _SMALL
        | _DDIM
        | _modes("IDENTITY", "QUANTILES", "MEAN_STD")
        | {"down_dims": (16, 20, 28), "n_groups": 4, "kernel_size": 3, "use_film_scale_modulation": False}
        | {"beta_schedule": "linear", "num_train_timesteps": 200, "clip_sample": False}
        | {"n_obs_steps": 1, "n_action_steps": 8},
        vectors={STATE: 2, ENVIRONMENT: 16},
    ),
    "pi05": Case("pi05", {"chunk_size": 6, "n_action_steps": 6}, {TOP: (120, 160), WRIST: (300, 206)}),
    "pi05-relative": Case(
        "pi05",
        _modes("IDENTITY", "MEAN_STD", "MEAN_STD")
        | {"use_relative_actions": True, "action_feature_names": _JOINTS, "empty_cameras": 1}
        | {"chunk_size": 6, "n_action_steps": 6, "num_inference_steps": 4},
        {"observation.images.front": (224, 224)},
        renames={"observation.images.front": "observation.images.left_wrist_0_rgb"},
    ),
    "pi05-v0.4": Case("pi05", {"chunk_size": 6, "n_action_steps": 6}, {TOP: (120, 160)}, version="0.4.4"),
    "droid": Case(
        "openpi",
        {"chunk_size": 15},
        _DROID,
        {"observation/joint_position": 7, "observation/gripper_position": 1},
        action=8,
        embodiment="droid",
    ),
    "libero": Case(
        "openpi",
        {"chunk_size": 10},
        {"observation/image": (256, 256), "observation/wrist_image": (256, 256)},
        {"observation/state": 8},
        action=7,
    ),
    "aloha": Case(
        "openpi",
        {"chunk_size": 50},
        {"images/cam_high": (480, 640), "images/cam_low": (48, 64), "images/cam_right_wrist": (480, 640)},
        {"state": 14},
        action=14,
    ),
    "resnet34": Case(
        "diffusion",
        _SMALL
        | _DDIM
        | _modes("IDENTITY", "IDENTITY", "MIN_MAX")
        | {"vision_backbone": "resnet34", "crop_shape": (69, 93), "beta_schedule": "scaled_linear"}
        | {"prediction_type": "sample", "clip_sample_range": 0.8},
        {TOP: (72, 100)},
        recorded=False,
    ),
    "resnet50": Case(
        "diffusion",
        _SMALL
        | {"vision_backbone": "resnet50", "use_group_norm": True, "compile_model": True}
        | {"beta_schedule": "sigmoid", "num_train_timesteps": 300},
        {TOP: (96, 96)},
        recorded=False,
    ),
    "pusht-full-size": Case(
        "diffusion", _DDIM | {"n_action_steps": 15}, version="0.3.3", recorded=False, **_PUSHT
    ),
    "defaults": Case("diffusion", _DDIM, dict.fromkeys([TOP, WRIST], (480, 640)), recorded=False),
    "pi05-small": Case("pi05", {"dtype": "bfloat16"}, {TOP: (480, 640)}, sizes=SMALL, recorded=False),
    "pi05-full-size": Case(
        "pi05", {"dtype": "bfloat16"}, _THREE, {STATE: 14}, 14, sizes=None, recorded=False
    ),
}


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def weight(name, shape):
    """Nothing is zero, as some layers are before training, and signals keep their size through the layers."""
    values = generator(name.removeprefix("model.")).random(shape, dtype=np.float32)
    values -= 0.5
    if len(shape) > 1:
        values *= math.sqrt(12 / math.prod(shape[1:]))
        return values
    return values / 2 + name.endswith(("weight", "running_var"))


def statistics(key, width):
    """Of a vector. The last column of a state never moved."""
    centre, spread = generator(key).uniform([[-2], [0.5]], [[2], [3]], (2, width))
    if key == STATE and width > 2:
        spread[-1] = 0
    places = {"mean": 0.1, "min": -1, "q01": -0.9, "q10": -0.6, "q90": 0.7, "q99": 0.8, "max": 1}
    values = {name: centre + place * spread for name, place in places.items()} | {"std": 0.4 * spread}
    return {name: column.astype(np.float32) for name, column in values.items()}


def observation(case, frames, trial=0):
    """As a robot sends it, with an axis for the history if there is one."""
    draw, sent = generator(f"observation {trial}"), {"prompt": PROMPT}
    for key, width in case.vectors.items():
        known = statistics(key, width)
        shares = draw.uniform(-0.05, 1.05, (frames, width))  # At times outside the training range.
        values = shares if width == 14 and case.kind == "openpi" else known["min"] + shares * 5 * known["std"]
        sent[key] = values.astype(np.float32)
    for key, (height, width) in case.cameras.items():
        patches = draw.integers(0, 200, (frames, 6, 6, 3))
        patches = patches[:, np.arange(height) * 6 // height][:, :, np.arange(width) * 6 // width]
        sent[key] = (patches + draw.integers(0, 56, patches.shape)).astype(np.uint8)
    return {key: value[0] if frames == 1 and key != "prompt" else value for key, value in sent.items()}


def noise(shape, trial=0):
    return generator(f"noise {trial}").standard_normal(shape, dtype=np.float32)


def write_tokenizer(folder):
    """Built as PaliGemma's is: pairs over text with ▁ for a space, single digits, and bytes for the rest."""
    from tokenizers import Tokenizer, decoders, models, normalizers, processors

    special = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<loc{place:04}>" for place in range(1024))]
    merges = [
        ("▁", "t"),
        ("h", "e"),
        ("▁t", "he"),
        ("T", "a"),
        ("s", "k"),
        ("Ta", "sk"),
        ("▁", "-"),
        (":", "▁"),
    ]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *map(chr, range(33, 127)), "▁", "\n"]
    ids = {piece: number for number, piece in enumerate([*special, *pieces, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(special[:4])
    tokenizer.normalizer, tokenizer.decoder = normalizers.Replace(" ", "▁"), decoders.Replace("▁", " ")
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 2)])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder / "tokenizer.json"


def our_actions(policy, case, trials=1):
    """[trials, steps, dimensions] from one of Actuo's policies."""
    history, shape = policy.metadata["history"], policy.metadata["noise_shape"]
    replies = (policy.infer(observation(case, history, t), noise=noise(shape, t)) for t in range(trials))
    return np.stack([reply["actions"] for reply in replies])


def error(actions, expected, norm=np.max):
    """As a share of each dimension's range, in as many steps as the peer gave."""
    reference = np.array(expected["float32"])
    difference = np.array(actions)[:, : reference.shape[1]] - reference[: len(actions)]
    return float(norm(np.abs(difference) / expected["range"]))
