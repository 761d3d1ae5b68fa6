"""A task that a tiny model learns in seconds, and a tiny pretrained backbone.

The picture has a square on the left or on the right. The robot reaches towards it and then, once its state
says that it holds it, carries it up or down as the task says.
"""

import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

import actuo
from actuo.data.image_text import Box, Example, write_image_text
from actuo.embodiment import Camera, Embodiment, Part
from actuo.hub import locate
from actuo.nn.backbone import Backbone
from actuo.nn.pretrained import Pretrained
from actuo.nn.pretrained_keys import smolvlm_keys

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
ROBOT = Embodiment(
    "toy",
    action=(Part("action", size=2, mode="delta"),),
    state=(Part("state", size=1),),
    cameras=(Camera("observation.images.top", "top", box="box"),),
    fps=2,
)
BOXES = {"left": [0.0, 0.25, 0.25, 0.75], "right": [0.75, 0.25, 1.0, 0.75]}


def picture(side, ground=(90, 90, 90)):
    """Twice as wide as high, so that boxes have to be moved onto the padded square and back."""
    pixels = np.full((16, 32, 3), ground, np.uint8)
    pixels[4:12, slice(0, 8) if side == "left" else slice(24, 32)] = (255, 0, 0)
    return pixels


def observation(side="left", holding=False, goal="up"):
    state = np.float32([holding])
    return {"observation.images.top": picture(side), "state": state, "prompt": f"move it {goal}"}


def frame(side, holding, goal):
    action = [0, 1 if goal == "up" else -1] if holding else [-1 if side == "left" else 1, 0]
    extras = {"action": np.float32(action), "box": np.float32(BOXES[side])}
    return observation(side, holding, goal) | extras | {"subtask": f"carry {goal}" if holding else "reach"}


def record(path, robot=ROBOT, change=lambda frame: frame):
    with actuo.Recorder(path, embodiment=robot, lossless=True) as recorder:
        for side, goal in [(side, goal) for side in BOXES for goal in ("up", "down")]:
            for step in range(12):
                recorder.add(change(frame(side, step >= 6, goal)))
            recorder.save_episode()
    return path


def write_questions(folder):
    examples = []
    for name, colour in (("green", (0, 255, 0)), ("blue", (0, 0, 255))):
        for side, box in BOXES.items():
            path = folder / f"{name}-{side}.png"
            Image.fromarray(picture(side, colour)).save(path)
            examples += [
                Example(path, "What colour?", name),
                Example(path, "Find it", "", (Box("it", *box),)),
            ]
    write_image_text(folder / "questions.jsonl", examples)
    return folder / "questions.jsonl"


def write_small_smolvlm(folder):
    """SmolVLM2's own tokeniser and layout, with few and random weights."""
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = {
        "model_type": "smolvlm",
        "text_config": layers | {"vocab_size": 49_280, "num_key_value_heads": 1},
        "vision_config": layers | {"image_size": 32, "patch_size": 8},
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokeniser = locate(SMOLVLM, "model", ["tokenizer.json"]) / "tokenizer.json"
    (folder / "tokenizer.json").write_bytes(tokeniser.read_bytes())
    torch.manual_seed(0)
    backbone = Backbone(Pretrained(folder).config)
    save_file(as_stored(backbone, smolvlm_keys(backbone.config)), folder / "model.safetensors")
    return folder


def as_stored(module, keys):
    pieces = (piece for name, ours in module.state_dict().items() for piece in keys[name].pieces(ours))
    return {theirs: view.contiguous().clone() for theirs, view in pieces}
