"""Against actions that LeRobot gave, as tests/peers/test_imports.py recorded them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from peer_cases import CASES, error, noise, observation, our_actions
from safetensors.numpy import load_file, save_file

import actuo
from actuo.checkpoint import save_checkpoint
from actuo.embodiment import load_embodiment
from actuo.embodiment.files import embodiment_toml
from actuo.importers import open_checkpoint


def distance(folder, name, source=None, **options):
    options.setdefault("embodiment", CASES[name].embodiment)
    policy = actuo.load_policy(source or folder, precision="float32", **options)
    return error(our_actions(policy, CASES[name]), json.loads((folder / "expected.json").read_text()))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.recorded])
def test_the_actions_are_the_sources(recorded, name):
    assert distance(recorded(name), name) < 1e-4


@pytest.mark.parametrize("name", ["keypoints", "resized", "pi05-v0.4", "aloha"])
def test_an_import_saves_as_our_own_format(recorded, tmp_path, name):
    save_checkpoint(tmp_path, *open_checkpoint(recorded(name)), step=0)
    assert distance(recorded(name), name, tmp_path) < 1e-4


def test_a_chunk_begins_now_and_its_noise_in_the_past(recorded):
    metadata = actuo.load_policy(recorded("resized")).metadata
    assert [metadata[name] for name in ("history", "horizon", "noise_shape")] == [3, 6, [8, 4]]
    assert metadata["shrink_to"] is None  # Its frames go through LeRobot's resizer.


@pytest.mark.parametrize(("name", "right", "wrong"), [("pi05-v0.4", "0.4", "0.5"), ("pi05", "0.5", "0.4")])
def test_the_version_can_be_named_and_matters(recorded, name, right, wrong):
    assert distance(recorded(name), name, lerobot_version=right) < 1e-4
    assert distance(recorded(name), name, lerobot_version=wrong) > 1e-2


def test_version_0_5_0_is_told_from_0_4_by_its_embeddings(copied, edit):
    folder = copied("pi05")
    edit(folder / "config.json", lambda entries: entries.pop("use_relative_actions"))
    assert distance(folder, "pi05") < 1e-4


def test_statistics_under_the_names_that_lerobots_migration_gives(copied):
    folder = copied("keypoints")
    for path in folder.glob("policy_*.safetensors"):
        save_file({name.replace("_", "."): values.copy() for name, values in load_file(path).items()}, path)
    assert distance(folder, "keypoints") < 1e-4


def test_a_whole_lerobot_run_gives_its_last_checkpoint(recorded, tmp_path):
    shutil.copytree(recorded("keypoints"), tmp_path / "checkpoints/000100/pretrained_model")
    (tmp_path / "checkpoints/last").symlink_to("000100")
    for source in (tmp_path, tmp_path / "checkpoints/000100"):
        assert distance(recorded("keypoints"), "keypoints", source) < 1e-4


def test_a_tokenizer_is_named_as_a_file_or_a_folder(copied, tmp_path):
    folder = copied("droid")
    path = (folder / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    assert distance(folder, "droid", tokenizer=path) == distance(folder, "droid", tokenizer=tmp_path) < 1e-4


def test_openpis_trainer_writes_no_config_so_the_embodiment_is_named(copied):
    folder = copied("libero")
    (folder / "config.json").unlink()
    with pytest.raises(actuo.ActuoError, match="Give --embodiment"):
        actuo.load_policy(folder)
    assert distance(folder, "libero", embodiment="libero") < 1e-4


def test_a_file_without_conventions_leaves_those_of_the_checkpoint(recorded, tmp_path):
    described = replace(load_embodiment("aloha"), conventions=None)
    text = embodiment_toml(described).replace("[[action]]", '[[action]]\nmode = "absolute"')
    (tmp_path / "mine.toml").write_text(text)
    assert distance(recorded("aloha"), "aloha", embodiment=tmp_path / "mine.toml") < 1e-4
    with pytest.raises(actuo.ActuoError, match=r"\[conventions\] table"):
        actuo.load_policy(recorded("droid"), embodiment=tmp_path / "mine.toml")


def test_droids_positions_are_offsets_from_its_joints(recorded):
    policies = (
        actuo.load_policy(recorded("droid"), embodiment=name) for name in ("droid", "droid-positions")
    )
    [offsets], [positions] = (our_actions(policy, CASES["droid"]) for policy in policies)
    joints = observation(CASES["droid"], 1)["observation/joint_position"]
    np.testing.assert_allclose(positions, offsets + np.append(joints, 0), atol=1e-5)


def test_other_weights_give_other_metadata(recorded, copied):
    folder = copied("keypoints")
    assert actuo.load_policy(folder).metadata == (
        metadata := actuo.load_policy(recorded("keypoints")).metadata
    )
    path = folder / "model.safetensors"
    save_file({name: 1.001 * values for name, values in load_file(path).items()}, path)
    assert actuo.load_policy(folder).metadata != metadata


def test_a_base_model_has_statistics_for_several_robots(copied, recorded):
    folder = copied("aloha")
    shutil.copytree(recorded("droid") / "assets", folder / "assets", dirs_exist_ok=True)
    assert distance(folder, "aloha", embodiment="aloha") < 1e-4


def test_alohas_images_may_come_nested_with_colours_first(recorded):
    policy, flat = actuo.load_policy(recorded("aloha")), observation(CASES["aloha"], 1)
    images = {key.removeprefix("images/"): flat[key].transpose(2, 0, 1) for key in CASES["aloha"].cameras}
    nested = {"state": flat["state"], "images": images, "prompt": flat["prompt"].encode()}
    first, second = (policy.infer(sent, noise=noise((50, 32)))["actions"] for sent in (flat, nested))
    assert np.array_equal(first, second)
    images["cam_right_wrst"] = images.pop("cam_right_wrist")
    with pytest.raises(actuo.ActuoError, match="cam_right_wrst"):
        policy.infer(nested)


def test_alohas_actions_survive_the_way_into_the_model_and_back(recorded):
    [codec] = open_checkpoint(recorded("aloha"))[0].codecs
    actions, state = noise((2, 50, 14)), noise((2, 14), 1)
    back = codec.decode_actions(codec.encode_actions(actions, state).numpy(), state)
    np.testing.assert_allclose(back, actions, atol=1e-5)
