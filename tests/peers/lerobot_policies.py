"""Has LeRobot write the checkpoints of tests/peer_cases.py, and act on them. Runs in LeRobot's environment.

    python lerobot_policies.py OUT CASE... [--older FOLDER] [--device cuda] [--trials N]

OUT/CASE is the checkpoint, and its expected.json has the actions. FOLDER has another version of LeRobot.
"""

import argparse
import ast
import gc
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_model

sys.path.insert(0, str(Path(__file__).parents[1]))
import openpi_reference
import peer_cases
from peer_cases import CASES, ENVIRONMENT, STATE
from quick_bf16 import QuickBf16

BASE_CAMERAS = [f"observation.images.{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist")]


def describe(case):
    """A policy's features, and its dataset's statistics."""
    from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature

    inputs, statistics = {}, {"action": peer_cases.statistics("action", case.action)}
    for key, width in case.vectors.items():
        inputs[key] = PolicyFeature(FeatureType.ENV if key == ENVIRONMENT else FeatureType.STATE, (width,))
        statistics[key] = peer_cases.statistics(key, width)
    for source, size in case.cameras.items():
        key = case.renames.get(source, source)
        inputs[key] = PolicyFeature(FeatureType.VISUAL, (3, *size))
        shift = peer_cases.generator(key).uniform(0, 0.1, (3, 1, 1)).astype(np.float32)
        statistics[key] = {"mean": 0.4 + shift, "std": 0.2 + shift, "min": shift, "max": 1 - shift / 2}
    if case.kind == "pi05" and case.renames:  # A model fine-tuned from pi05_base keeps the base's features.
        inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, 224, 224)) for key in BASE_CAMERAS}
        inputs[STATE] = PolicyFeature(FeatureType.STATE, (32,))
    config = dict(case.config, input_features=inputs, device=arguments.device)
    config["output_features"] = {"action": PolicyFeature(FeatureType.ACTION, (case.action,))}
    if modes := config.get("normalization_mapping"):
        config["normalization_mapping"] = {kind: NormalizationMode(mode) for kind, mode in modes.items()}
    return config, {k: {name: torch.tensor(v) for name, v in s.items()} for k, s in statistics.items()}


def fill(policy):
    def one(entry):
        name, tensor = entry
        if not any(word in name for word in ("pos_grid", "num_batches_tracked", ".buffer_")):
            tensor.copy_(torch.from_numpy(peer_cases.weight(name, tensor.shape)))

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(one, policy.state_dict().items()))
    return policy.eval()


def processors(case, config, statistics, folder):
    """Saved, and loaded again as LeRobot's users get them."""
    from lerobot.policies.factory import make_pre_post_processors

    before, after = make_pre_post_processors(config, dataset_stats=statistics)
    before.steps[0].rename_map = case.renames
    if case.version == "0.4.4":  # It had no relative actions.
        before.steps, after.steps = (
            [s for s in p.steps if "Actions" not in type(s).__name__] for p in (before, after)
        )
    before.save_pretrained(folder)
    after.save_pretrained(folder)
    return make_pre_post_processors(config, pretrained_path=str(folder))


def as_batch(frame):
    """As LeRobot's own loop hands a robot's frame to a policy."""
    batch = {"task": frame.pop("prompt")}
    for key, values in frame.items():
        tensor = torch.from_numpy(values)
        batch[key] = (tensor.permute(2, 0, 1) / 255 if "image" in key else tensor)[None].to(arguments.device)
    return batch


def diffusion(case, folder):
    from lerobot.policies.diffusion.modeling_diffusion import DiffusionConfig, DiffusionPolicy

    settings, statistics = describe(case)
    config = DiffusionConfig(**settings, pretrained_backbone_weights=None)
    fill(DiffusionPolicy(config, dataset_stats=statistics)).save_pretrained(folder)
    before = after = lambda given: given  # Before there were processors, the policy did it all.
    if case.version != "0.3.3":
        before, after = processors(case, config, statistics, folder)
    policy = DiffusionPolicy.from_pretrained(folder, strict=True).eval()

    def act(trial):
        sent, shape = peer_cases.observation(case, config.n_obs_steps, trial), (config.horizon, case.action)
        # After the first noise, DDPM draws more. These are the draws that Actuo makes when given `noise`.
        draws = np.random.default_rng(0).standard_normal((1001, 1, *shape), dtype=np.float32)
        draws[0] = peer_cases.noise(shape, trial)
        policy.reset()
        policy._queues["action"].extend([torch.zeros(1, case.action)] * (config.n_obs_steps - 1))
        actions = []
        with mock.patch("torch.randn", side_effect=torch.from_numpy(draws).to(arguments.device)):
            for step in range(config.n_obs_steps - 1 + config.n_action_steps):
                last = min(step, config.n_obs_steps - 1)
                frame = {
                    k: v[last] if config.n_obs_steps > 1 and k != "prompt" else v for k, v in sent.items()
                }
                actions.append(after(policy.select_action(before(as_batch(frame))).float())[0].tolist())
        return actions[config.n_obs_steps - 1 :]

    with torch.compiler.set_stance("force_eager"):
        expected = {"float32": list(map(act, range(arguments.trials)))}
        if not case.recorded:
            with torch.autocast(arguments.device, torch.bfloat16):  # LeRobot's `use_amp`.
                expected["bf16"] = list(map(act, range(arguments.trials)))
    return expected


def build_pi05(case, settings):
    """With the case's sizes, which LeRobot has no option for. Its weights are unset, and take no memory."""
    from lerobot.policies.pi05 import modeling_pi05 as modeling
    from transformers.initialization import no_init_weights

    config = modeling.PI05Config(**settings)
    backbone, expert = modeling.PaliGemmaForConditionalGenerationWithPiGemma, modeling.PiGemmaForCausalLM

    def shrink(text, sizes):
        text.hidden_size, text.num_hidden_layers, text.intermediate_size, text.head_dim = sizes
        text.vocab_size = 1400

    def small_backbone(config):
        shrink(config.text_config, case.sizes[0])
        vision = config.vision_config
        vision.hidden_size, vision.num_hidden_layers, vision.intermediate_size = case.sizes[2]
        vision.projection_dim = case.sizes[0][0]
        return backbone(config)

    def small_expert(config):
        shrink(config, case.sizes[1])
        config.adarms_cond_dim = config.hidden_size
        return expert(config)

    with no_init_weights():
        if case.sizes is None:
            return modeling.PI05Policy(config)
        variant = modeling.get_gemma_config("gemma_300m")
        variant.width = case.sizes[1][0]
        with mock.patch.multiple(
            modeling,
            PaliGemmaForConditionalGenerationWithPiGemma=small_backbone,
            PiGemmaForCausalLM=small_expert,
            get_gemma_config=lambda name: variant,
        ):
            return modeling.PI05Policy(config)


def pi05(case, folder):
    settings, statistics = describe(case)
    policy = fill(build_pi05(case, settings))
    if case.version == "0.4.4":
        use_v04_preprocessing()
        tie_embeddings(policy.model)
    policy.save_pretrained(folder)
    before, after = processors(case, policy.config, statistics, folder)
    if case.version == "0.4.4":
        entries = json.loads((folder / "config.json").read_text())
        later = ("use_relative_actions", "relative_exclude_joints", "action_feature_names")
        (folder / "config.json").write_text(json.dumps({k: v for k, v in entries.items() if k not in later}))

    def act(trial):
        noise = torch.from_numpy(peer_cases.noise((1, policy.config.chunk_size, 32), trial))
        batch = before(as_batch(peer_cases.observation(case, 1, trial)))
        return after(policy.predict_action_chunk(batch, noise=noise.to(arguments.device)))[0].tolist()

    expected = {}
    if policy.config.dtype == "bfloat16":  # The reference is float32 arithmetic on the same weights.
        with QuickBf16():
            expected["bf16"] = list(map(act, range(arguments.trials)))
        policy = None
        gc.collect()
        policy = build_pi05(case, describe(case)[0] | {"dtype": "float32"}).eval()
        for name, tensor in policy.state_dict().items():
            if "lm_head" not in name:  # No action needs the heads, which are a fifth of the memory.
                with safe_open(folder / "model.safetensors", "pt") as file:
                    tensor.copy_(file.get_tensor(name))
    return expected | {"float32": list(map(act, range(arguments.trials)))}


def tie_embeddings(model):
    paligemma = model.paligemma_with_expert.paligemma
    paligemma.model.language_model.embed_tokens.weight = paligemma.lm_head.weight


def use_v04_preprocessing():
    """Version 0.4's model needs a fork of transformers. Its resizer and its prompt run here, on this one."""
    from lerobot.policies.pi05 import modeling_pi05, processor_pi05

    def older(module, name):
        source = Path(arguments.older, "lerobot/policies/pi05", Path(module.__file__).name).read_text()
        [definition] = [node for node in ast.parse(source).body if getattr(node, "name", None) == name]
        definition.decorator_list = []
        names = vars(module) | {"F": torch.nn.functional, "pad_vector": modeling_pi05.pad_vector}
        exec(ast.unparse(definition), names)
        return names[name]

    modeling_pi05.resize_with_pad_torch = older(modeling_pi05, "resize_with_pad_torch")
    step = processor_pi05.Pi05PrepareStateTokenizerProcessorStep
    step.__call__ = older(processor_pi05, step.__name__).__call__


def openpi(case, folder):
    """LeRobot's model is a port of openpi's, with the same names for its tensors."""
    model = fill(build_pi05(case, case.config | {"n_action_steps": 1, "device": "cpu"})).model
    tie_embeddings(model)
    folder.mkdir(parents=True)
    save_model(model, str(folder / "model.safetensors"))
    openpi_reference.write_assets(case, folder)
    return {"float32": [openpi_reference.act(model, case, folder, t) for t in range(arguments.trials)]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=lambda path: Path(path).absolute())
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--older", type=os.path.abspath)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trials", type=int, default=2)
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    # LeRobot asks for the tokenizer by this name, and a folder so called comes before the hub.
    peer_cases.write_tokenizer(arguments.out / "google/paligemma-3b-pt-224")
    os.chdir(arguments.out)
    for name in arguments.cases:
        case = CASES[name]
        if case.version == "0.3.3":
            sys.path.insert(0, arguments.older)
        expected = {"diffusion": diffusion, "pi05": pi05, "openpi": openpi}[case.kind](
            case, arguments.out / name
        )
        known = peer_cases.statistics("action", case.action)
        expected["range"] = (known["max"] - known["min"]).tolist()
        (arguments.out / name / "expected.json").write_text(json.dumps(expected))
