"""openpi's steps around its model, for each robot. Runs in LeRobot's environment.

openpi cannot be installed from an index, so these are restated from its source, apart from Actuo's own code.
The resizer is the real one, from openpi-client.
"""

import json
import runpy
from pathlib import Path

import numpy as np
import peer_cases
import torch
from tokenizers import Tokenizer

ASSETS = {8: "droid", 7: "physical-intelligence/libero", 14: "trossen"}  # By the width of an action.
ALOHA_CAMERAS = ["images/cam_high", "images/cam_left_wrist", "images/cam_right_wrist"]
FLIPPED, GRIPPERS = [1, 2, 8, 9], [6, 13]


def write_assets(case, folder):
    """With the config.json that its converter writes. DROID's statistics are padded, as the released are."""
    state = [peer_cases.statistics(key, width) for key, width in case.vectors.items()]
    entries = {}
    for key, parts in (("state", state), ("actions", [peer_cases.statistics("action", case.action)])):
        joined = {
            n: np.concatenate([part[n] for part in parts]).tolist() for n in ("mean", "std", "q01", "q99")
        }
        entries[key] = {name: values + [0.0] * 24 * (case.action == 8) for name, values in joined.items()}
    path = folder / "assets" / ASSETS[case.action] / "norm_stats.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"norm_stats": entries}))
    config = {"action_dim": 32, "action_horizon": case.config["chunk_size"], "precision": "float32"}
    variants = {"paligemma_variant": "gemma_2b", "action_expert_variant": "gemma_300m"}
    (folder / "config.json").write_text(json.dumps(config | variants))


def act(model, case, folder, trial):
    robot, sent = ASSETS[case.action], peer_cases.observation(case, 1, trial)
    statistics = json.loads((folder / "assets" / robot / "norm_stats.json").read_text())["norm_stats"]
    state = np.concatenate([sent[key] for key in case.vectors]).astype(float)
    if robot == "trossen":
        state[FLIPPED] *= -1
        metres = state[GRIPPERS] * (0.058 - 0.01844) + 0.01844
        radians = np.arcsin(np.clip((0.022**2 + metres**2 - 0.036**2) / (0.044 * metres), -1, 1))
        state[GRIPPERS] = (radians - 0.5476) / (1.6296 - 0.5476)

    def quantiles(key, width):
        low, high = (np.array(statistics[key][name][:width]) for name in ("q01", "q99"))
        return low, high - low + 1e-6

    low, span = quantiles("state", len(state))
    bins = np.digitize((state - low) / span * 2 - 1, np.linspace(-1, 1, 257)[:-1]) - 1
    tokenizer = Tokenizer.from_file("google/paligemma-3b-pt-224/tokenizer.json")
    text = sent["prompt"].strip().replace("_", " ").replace("\n", " ")
    ids = tokenizer.encode(f"Task: {text}, State: {' '.join(map(str, bins))};\nAction: ").ids
    if "libero" in robot:
        ids = tokenizer.encode(text).ids + tokenizer.encode("\n", add_special_tokens=False).ids
    tokens = torch.tensor([ids + [0] * (200 - len(ids))])

    [tools] = Path(__file__).parents[2].glob(".venv-openpi/lib/*/site-packages/openpi_client/image_tools.py")
    resize, black = runpy.run_path(str(tools))["resize_with_pad"], np.zeros((224, 224, 3), np.uint8)
    keys = ALOHA_CAMERAS if robot == "trossen" else [*case.cameras, None]
    images = [torch.tensor(resize(sent.get(key, black), 224, 224)).permute(2, 0, 1)[None] for key in keys]
    chunk = model.sample_actions(
        [image / 255 * 2 - 1 for image in images],
        [torch.tensor([key in sent]) for key in keys],
        tokens,
        tokens > 0,
        noise=torch.from_numpy(peer_cases.noise((1, case.config["chunk_size"], 32), trial)),
    )

    low, span = quantiles("actions", case.action)
    actions = (chunk[0, :, : case.action].numpy() + 1) / 2 * span + low
    if robot == "trossen":
        actions += np.where(np.isin(np.arange(14), GRIPPERS), 0, state)
        actions[:, FLIPPED] *= -1
        actions[:, GRIPPERS] = (actions[:, GRIPPERS] + 0.5476 + 0.6213) / (1.491 + 0.6213)
    return actions.tolist()
