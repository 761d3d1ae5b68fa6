"""What is not supported, or is damaged, is named. A stranger's folder is only data."""

import os
import shutil

import numpy as np
import pytest
from peer_cases import CASES, TOP, observation
from safetensors.numpy import load_file, save_file

import actuo
from actuo import ActuoError
from actuo.checkpoint import save_checkpoint
from actuo.importers import open_checkpoint

UNREAD = ("expected.json", "tensors.json", "tokenizer_config.json")
BEFORE = "policy_preprocessor.json"
FILM = "diffusion.unet.mid_modules.0.cond_encoder.1.weight"
GATE = "model.paligemma_with_expert.gemma_expert.model.layers.1.input_layernorm.dense.bias"


def refuses(folder, message, **options):
    with pytest.raises(ActuoError, match=message):
        actuo.load_policy(folder, **options)


def change_tensors(path, change):
    tensors = {name: values.copy() for name, values in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("keypoints", {"type": "act"}, "LeRobot 'act' policy"),
        ("keypoints", {"type": ["diffusion"]}, "imports diffusion and pi05"),
        ("keypoints", {"vision_backbone": "vit_b_16"}, "vision_backbone must be one of"),
        ("keypoints", {"prediction_type": "v_prediction"}, "prediction_type must be one of"),
        ("keypoints", {"use_transformer": True}, "sets 'use_transformer'"),
        ("keypoints", {"use_peft": True}, "PEFT adapter"),
        ("keypoints", {"input_shapes": {}}, "before LeRobot had"),
        ("keypoints", {"output_features": {}}, "needs the feature 'action'"),
        ("keypoints", {"down_dims": [16, 24, 28]}, "has shape"),
        ("keypoints", {"down_dims": []}, "width"),
        ("keypoints", {"n_groups": 0}, "sizes from 1"),
        ("keypoints", {"horizon": 10**9}, "horizon"),
        ("keypoints", {"n_obs_steps": 0}, "history"),
        ("keypoints", {"num_train_timesteps": 10**9}, "4000 steps"),
        ("keypoints", {"num_inference_steps": 201}, "from 1 to 200"),
        ("keypoints", {"down_dims": [8192, 32768, 32768]}, "has shape"),  # 400 GB, were it believed.
        ("pusht-v0.3", {"crop_shape": [84, 100]}, "crops 84 × 100"),
        ("pusht-v0.3", {"resize_shape": [10**5, 10**5]}, "sides from 1"),
        ("pi05", {"max_period": 10.0}, "max_period"),
        ("pi05", {"image_resolution": [448, 448]}, "image_resolution"),
        ("pi05", {"max_state_dim": 10**9}, "state"),
        ("libero", {"action_horizon": 16}, "Give --embodiment"),
        ("droid", {}, "Give --embodiment"),  # Its actions may be velocities or positions.
    ],
)
def test_a_configuration_is_refused_by_name(copied, edit, name, entries, message):
    folder = copied(name)
    edit(folder / "config.json", lambda config: config.update(entries))
    refuses(folder, message)


@pytest.mark.parametrize(("name", "tensor"), [("keypoints", FILM), ("pi05", GATE)])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, name: tensors.pop(name), "lacks the tensor '{}'"),
        (lambda tensors, name: tensors.update({f"{name}.lora": np.zeros(1)}), "extra tensor '{}.lora'"),
        (lambda tensors, name: tensors.update({name: tensors[name][:-1]}), "'{}' has shape"),
        (lambda tensors, name: tensors[name].fill(np.nan), "'{}' holds values that are not finite"),
    ],
)
def test_a_wrong_tensor_is_named(copied, name, tensor, damage, message):
    folder = copied(name)
    change_tensors(folder / "model.safetensors", lambda tensors: damage(tensors, tensor))
    refuses(folder, message.format(tensor))


@pytest.mark.parametrize("name", ["keypoints", "aloha"])
def test_any_truncated_file_is_named(copied, name):
    folder = copied(name)
    for path in [path for path in folder.rglob("*.*") if path.name not in UNREAD]:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        refuses(folder, path.name)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda statistics: statistics.pop("observation.state.q99"), "no 'q99' of 'observation.state'"),
        (lambda statistics: statistics["observation.state.q01"].fill(np.inf), "damaged"),
        (lambda statistics: statistics.update({"observation.state.q01": np.zeros(1)}), "differ in length"),
    ],
)
def test_statistics_are_never_skipped(copied, damage, message):
    folder = copied("keypoints")
    change_tensors(next(folder.glob("policy_preprocessor*.safetensors")), damage)
    refuses(folder, message)


def test_openpis_other_checkpoints_are_named(copied):
    folder = copied("aloha")
    refuses(folder, "for another robot", embodiment="droid")
    shutil.rmtree(folder / "assets")
    refuses(folder, "Copy the folder `assets`", embodiment="aloha")
    change_tensors(folder / "model.safetensors", lambda t: t.update({"state_proj.weight": np.zeros(1)}))
    refuses(folder, "is a π0 model")
    (folder / "model.safetensors").unlink()
    (folder / "params").mkdir()
    refuses(folder, "convert_jax_model_to_pytorch")


def test_a_camera_that_training_had_must_be_sent(recorded):
    sent = observation(CASES["pi05"], 1)
    del sent[TOP]
    with pytest.raises(ActuoError, match=TOP):
        actuo.load_policy(recorded("pi05")).infer(sent)


def test_a_step_that_names_a_class_is_not_imported(copied, edit, tmp_path, monkeypatch):
    folder = copied("keypoints")
    (folder / "their_step.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(folder)
    edit(folder / BEFORE, lambda entries: entries["steps"].append({"class": "their_step.Step", "config": {}}))
    refuses(folder, "their_step.Step")
    assert not (tmp_path / "ran").exists()


def test_steps_in_another_order_are_refused(copied, edit):
    folder = copied("keypoints")
    edit(folder / BEFORE, lambda entries: entries["steps"].reverse())
    refuses(folder, "at that place")


@pytest.mark.parametrize("absolute", [False, True])
def test_statistics_are_not_read_from_outside(copied, edit, tmp_path, absolute):
    folder = copied("keypoints")
    path = shutil.copy(next(folder.glob("policy_preprocessor*.safetensors")), tmp_path / "other")
    edit(folder / BEFORE, lambda e: e["steps"][-1].update(state_file=str(path) if absolute else "../other"))
    refuses(folder, "leads outside")


def test_a_tokenizer_is_not_read_from_outside(copied, edit, tmp_path):
    folder = copied("pi05")
    (folder / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    edit(folder / BEFORE, lambda entries: entries["steps"][-2]["config"].update(tokenizer_name=str(tmp_path)))
    refuses(folder, "which is not in it")


@pytest.mark.parametrize("name", ["keypoints", "aloha", "ours"])
def test_no_file_may_be_a_link_to_outside_or_a_pipe(copied, recorded, tmp_path, name):
    folder = tmp_path / name if name == "ours" else copied(name)
    if name == "ours":
        save_checkpoint(folder, *open_checkpoint(recorded("aloha")), step=0)
    for path in [path for path in folder.rglob("*") if path.name not in UNREAD]:
        outside = path.rename(tmp_path / "outside")
        path.symlink_to(outside)
        refuses(folder, "leads outside")
        path.unlink()
        os.mkfifo(path)
        refuses(folder, "not a plain file")
        path.unlink()
        outside.rename(path)


@pytest.mark.parametrize("store", ["../../blobs", "../../../blobs/ab"])
def test_hugging_faces_cache_may_link_to_its_blobs(recorded, tmp_path, store):
    snapshot = tmp_path / "models--someone--policy/snapshots/0123"
    snapshot.mkdir(parents=True)
    for blob in shutil.copytree(recorded("keypoints"), (snapshot / store).resolve()).iterdir():
        (snapshot / blob.name).symlink_to(f"{store}/{blob.name}")
    assert actuo.load_policy(snapshot).metadata["family"] == "diffusion"
