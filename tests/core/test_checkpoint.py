import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import actuo
from actuo import ActuoError

TENSOR = "network.input.weight"


@pytest.fixture
def folder(camera_run, tmp_path):
    """The two files of a policy, alone."""
    for name in ("policy.json", "model.safetensors"):
        shutil.copy(camera_run[0] / name, tmp_path)
    return tmp_path


def test_two_files_are_the_whole_policy(camera_run, folder):
    frame = actuo.open_dataset(camera_run[1]).episodes[0].frame(0)
    original, copy = (actuo.load_policy(path) for path in (camera_run[0], folder))
    (folder / "model.safetensors").write_bytes(b"")  # A loaded policy no longer depends on its file.
    assert np.array_equal(original.infer(frame, seed=1)["actions"], copy.infer(frame, seed=1)["actions"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors: tensors.pop(TENSOR), f"lacks the tensor '{TENSOR}'"),
        (lambda tensors: tensors.update(stray=torch.zeros(1)), "extra tensor 'stray'"),
        (lambda tensors: tensors.update({TENSOR: tensors[TENSOR][:-1]}), f"'{TENSOR}' has shape"),
        (lambda tensors: tensors[TENSOR].fill_(torch.nan), f"'{TENSOR}' holds values that are not finite"),
    ],
)
def test_a_wrong_tensor_is_named(folder, damage, message):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    damage(tensors)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(ActuoError, match=message):
        actuo.load_policy(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "policy.json"])
@pytest.mark.parametrize("kept", [None, 0, 0.5, 0.999])
def test_a_missing_or_truncated_file_is_named(folder, name, kept):
    content = (folder / name).read_bytes()
    (folder / name).unlink() if kept is None else (folder / name).write_bytes(
        content[: int(len(content) * kept)]
    )
    with pytest.raises(ActuoError, match=name):
        actuo.load_policy(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda entries: entries["codecs"][0].pop("actions"), "needs the entry 'actions'"),
        (lambda entries: entries["codecs"][0]["state"]["std"].pop(), "differ in length"),
        (
            lambda entries: [values.pop() for values in entries["codecs"][0]["state"].values()],
            "statistics for 2",
        ),
        (lambda entries: entries.update(codecs=[]), "statistics"),
        (lambda entries: entries.update(format_version=99), "format version 99"),
        (lambda entries: entries.update(family="os.system"), "not one of"),
        (lambda entries: entries["model"]["network"].update(width=-1), "width"),
    ],
)
def test_a_wrong_description_is_named(folder, damage, message):
    entries = json.loads((folder / "policy.json").read_text())
    damage(entries)
    (folder / "policy.json").write_text(json.dumps(entries))
    with pytest.raises(ActuoError, match=message):
        actuo.load_policy(folder)


def test_a_mistyped_run_is_not_looked_for_online(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(ActuoError, match="runs/psuht does not exist"):
        actuo.load_policy("runs/psuht")


def test_sampling_options_apply_only_where_they_mean_something(folder):
    with pytest.raises(ActuoError, match="flow policy has no sampler"):
        actuo.load_policy(folder, sampler="ddpm")
    with pytest.raises(ActuoError, match="from 1 to 100"):
        actuo.load_policy(folder, sampling_steps=0)
    with pytest.raises(ActuoError, match="no device 'tpu'"):
        actuo.load_policy(folder, device="tpu")
