"""A run's folder: resuming, refusing, failing safely, fine-tuning."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from synthetic import random_episodes, run, write_zarr
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import actuo
from actuo.checkpoint import load_checkpoint
from actuo.evaluation.open_loop import evaluate_on_data
from actuo.models import Flow
from actuo.recipes import Choices, default_preset
from actuo.training.run_folder import RunFolder
from actuo.training.sources import open_sources
from actuo.weights import read_step


@pytest.fixture
def data(tmp_path):
    return write_zarr(tmp_path / "arm.zarr", random_episodes())


def command(data, out, *options):
    return ("train", "flow", "--data", data, "--out", out, "--steps", 6, "--batch-size", 8, *options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_repeating_a_finished_run_changes_nothing_even_after_the_data_moves(data, tmp_path):
    run(*command(data, tmp_path / "run"))
    before = contents(tmp_path / "run")
    run(*command(data.rename(tmp_path / "moved.zarr"), tmp_path / "run", "--save-every", 2))
    assert contents(tmp_path / "run") == before


def test_another_configuration_or_other_data_never_overwrites_a_run(data, tmp_path, refused):
    run(*command(data, tmp_path / "run"))
    before = contents(tmp_path / "run")
    assert "seed was 0, now 1" in refused(*command(data, tmp_path / "run", "--seed", 1))
    assert "horizon was 16, now 8" in refused(*command(data, tmp_path / "run", "--horizon", 8))
    write_zarr(data, random_episodes(seed=1))
    assert "data.0.digest" in refused(*command(data, tmp_path / "run"))
    assert contents(tmp_path / "run") == before


def test_other_peoples_folders_are_left_alone(data, tmp_path, refused):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "model.safetensors").write_text("mine")
    assert "holds no run" in refused(*command(data, tmp_path / "notes"))
    assert [path.name for path in (tmp_path / "notes").iterdir()] == ["model.safetensors"]
    assert "Cannot train in" in refused(*command(data, tmp_path / "notes" / "model.safetensors"))
    assert "inside the dataset" in refused(*command(data, data / "run"))


def test_two_trainers_cannot_share_a_folder(data, tmp_path, refused):
    with RunFolder(tmp_path / "run").claim():
        assert "Another process" in refused(*command(data, tmp_path / "run"))


def test_a_nan_in_the_data_is_named_before_training_and_can_be_left_out(tmp_path, refused):
    episodes = random_episodes()
    episodes[4]["action"][7, 1] = np.nan
    data = write_zarr(tmp_path / "arm.zarr", episodes)
    message = refused(*command(data, tmp_path / "run"))
    assert "Episode 4, field 'action': action_1 is nan at frame 7" in message
    assert not (tmp_path / "run").exists()
    run(*command(data, tmp_path / "run", "--exclude", 4))
    result = evaluate_on_data(actuo.load_policy(tmp_path / "run"), actuo.open_dataset(data))
    assert result.summary["episodes"] == 1  # The held-out one, and not the excluded one.


def test_a_loss_that_turns_nan_leaves_the_last_good_checkpoint(data, tmp_path, refused, monkeypatch):
    factors, loss = iter([1, 1, 1, 1, np.nan, 1]), Flow.loss
    monkeypatch.setattr(
        Flow, "loss", lambda m, b: {"flow": loss(m, b)["flow"] * (next(factors) if m.training else 1)}
    )
    assert "checkpoint of step 3 is intact" in refused(*command(data, tmp_path / "run", "--save-every", 3))
    assert read_step(tmp_path / "run" / "training" / "state.safetensors") == 3
    assert np.isfinite(actuo.load_policy(tmp_path / "run").infer({"state": np.zeros(3)})["actions"]).all()


def test_tiny_updates_survive_bf16(data, tmp_path):
    run(*command(data, tmp_path / "run", "--precision", "bf16", "--learning-rate", 1e-5))
    gains = load_file(tmp_path / "run" / "model.safetensors")["network.output.0.weight"]  # They start at 1.
    assert gains.dtype == torch.float32
    assert 1e-6 < (gains - 1).abs().median() < 1e-4


def test_the_policy_is_the_moving_average_and_curves_reach_tensorboard(data, tmp_path):
    run(*command(data, tmp_path / "run", "--save-every", 3))
    state = load_file(tmp_path / "run" / "training" / "state.safetensors")
    weight = load_file(tmp_path / "run" / "model.safetensors")["network.input.weight"]
    assert torch.equal(weight, state["average.network.input.weight"])
    assert not torch.equal(weight, state["model.network.input.weight"])
    curves = EventAccumulator(str(tmp_path / "run" / "training" / "tensorboard")).Reload()
    for name in ("loss/flow", "loss/held_out", "learning_rate"):
        assert [point.step for point in curves.Scalars(name)] == [3, 6]


def test_a_fine_tuned_policy_starts_from_its_parent_and_serves_the_new_range_alone(data, tmp_path, refused):
    run(*command(data, tmp_path / "base", "--horizon", 4, "--seed", 5))
    far = write_zarr(tmp_path / "far.zarr", random_episodes(offset=100, seed=1))
    run(*command(far, tmp_path / "tuned", "--from", tmp_path / "base", "--learning-rate", 1e-6))
    base, tuned = (load_file(tmp_path / name / "model.safetensors") for name in ("base", "tuned"))
    torch.testing.assert_close(tuned, base, atol=1e-4, rtol=0)
    assert "is a flow policy" in refused(
        "train", "diffusion", *command(far, tmp_path / "x", "--from", tmp_path / "base")[2:]
    )
    for folder in (tmp_path / "base", far, tmp_path / "tuned" / "training"):
        shutil.rmtree(folder)
    chunk = actuo.load_policy(tmp_path / "tuned").infer({"state": np.zeros(3)})["actions"]
    assert chunk.shape == (4, 2)
    assert 100 <= chunk.min() <= chunk.max() <= 101


def test_fine_tuning_on_a_wider_robot_names_the_layers_that_start_afresh(data, tmp_path, capsys):
    run(*command(data, tmp_path / "base"))
    wide = write_zarr(tmp_path / "wide.zarr", random_episodes(action=5))
    run(*command(wide, tmp_path / "tuned", "--from", tmp_path / "base"))
    assert "start untrained: network.input.weight, network.output.1." in capsys.readouterr().err
    assert load_checkpoint(tmp_path / "tuned")[0].shapes.action == 5


def test_held_out_episodes_do_not_depend_on_order_and_copies_stay_together(tmp_path):
    episodes = random_episodes(count=20)
    splits = []
    for name, listed in (("a", episodes), ("b", episodes[::-1] + episodes)):
        [source] = open_sources([str(write_zarr(tmp_path / f"{name}.zarr", listed))])
        splits.append(
            [{row.tobytes() for row in table.actions} for table in (source.training, source.held_out)]
        )
    assert splits[0] == splits[1]
    assert [len(rows) for rows in splits[0]] == [18 * 12, 2 * 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--execute", 17), "Cannot execute 17 steps of a chunk of 16"),
        (("--history", 0), "--history must be above 0"),
        (("--horizon", 10**9), "at most 1024"),
        (("--seed", -1), "--seed"),
        (("--save-every", 0), "--save-every"),
        (("--held-out", 6), "Cannot hold out 6 of 6"),
        (("--exclude", 99), "no episode 99"),
        (("--weights", 1, 2), "one positive number"),
        (("--embodiment", "pusht-pixels"), "no frames for camera 'img'"),
        (("--embodiment", "pusht-state"), "needs 4 columns"),
        (("--vision-weights", "any"), "needs an embodiment with a camera"),
    ],
)
def test_mistaken_options_get_one_message_and_leave_nothing(data, tmp_path, refused, options, message):
    assert message in refused(*command(data, tmp_path / "run", *options))
    assert not (tmp_path / "run").exists()


def test_fine_tuning_keeps_the_parents_embodiment_and_each_cameras_encoder(tmp_path, refused):
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=("top", "wrist")))
    parts = 'state = [{key = "state", size = 3, kind = "angle"}]\naction = [{key = "action", size = 2}]\n'
    (tmp_path / "both.toml").write_text(parts + 'cameras = [{key = "top"}, {key = "wrist"}]')
    (tmp_path / "one.toml").write_text(parts + 'cameras = [{key = "wrist"}]')
    assert "at least 32" in refused(*command(data, tmp_path / "base", "--image-size", 16))
    run(*command(data, tmp_path / "base", "--embodiment", tmp_path / "both.toml", "--image-size", 32))
    run(*command(data, tmp_path / "same", "--from", tmp_path / "base"))
    run(*command(data, tmp_path / "one", "--from", tmp_path / "base", "--embodiment", tmp_path / "one.toml"))
    base, same, one = (load_checkpoint(tmp_path / name)[0] for name in ("base", "same", "one"))
    assert same.codecs == base.codecs
    assert one.trained_on == base.trained_on
    frame = actuo.open_dataset(data).episodes[0].frame(0)
    both, wrist = (m.codecs[0].encode(m.codecs[0].read(frame)) for m in (base, one))
    assert wrist.camera_mask.tolist() == [[False, True]]
    assert torch.equal(wrist.images[:, :, 1], both.images[:, :, 1])


def test_damaged_weights_are_written_again_from_the_training_state(data, tmp_path):
    run(*command(data, tmp_path / "run"))
    before = contents(tmp_path / "run")
    (tmp_path / "run" / "model.safetensors").write_bytes(b"damaged")
    run(*command(data, tmp_path / "run"))
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("family", ["flow", "diffusion"])
def test_a_chunk_wider_than_the_network_comes_out_free_of_noise(tmp_path, family):
    """44 dimensions by 16 steps, all set by one number."""
    gains = np.random.default_rng(0).choice([-1, 1], 44).astype(np.float32)
    levels = np.linspace(-1, 1, 40, dtype=np.float32)[:, None, None].repeat(20, axis=1)
    data = write_zarr(tmp_path / "wide.zarr", [{"state": level, "action": level * gains} for level in levels])
    run("train", family, "--data", data, "--out", tmp_path / "run", "--steps", 900, "--batch-size", 32)
    replies = actuo.load_policy(tmp_path / "run").infer_batch([{"state": [0.5]}] * 32, range(32))
    assert np.mean([np.abs(reply["actions"] - 0.5 * gains) for reply in replies]) < 0.05


def test_a_run_that_cuda_made_large_goes_on_as_that_on_a_cpu(tmp_path, monkeypatch):
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=("top",)))
    arguments = command(data, tmp_path / "run", "--steps", 1, "--batch-size", 1, "--held-out", 0)
    with monkeypatch.context() as patch:  # The choice of preset sees this, and the trainer does not.
        patch.setattr("actuo.devices.pick_device", lambda _: torch.device("cuda"))
        run(*arguments)
    assert RunFolder(tmp_path / "run").record()["preset"] == "large"
    (tmp_path / "run" / "model.safetensors").unlink()
    run(*arguments)
    assert load_checkpoint(tmp_path / "run")[0].model.network.width == 768


@pytest.mark.parametrize(
    ("family", "cameras", "choices", "record"),
    [
        ("flow", (), Choices(), None),
        ("pi05", ("top",), Choices(), None),
        ("flow", ("top",), Choices(image_size=32), None),
        ("flow", ("top",), Choices(), {"family": "flow"}),
    ],
)
def test_other_runs_stay_compact_on_cuda(tmp_path, family, cameras, choices, record):
    sources = open_sources([str(write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=cameras)))])
    assert default_preset(family, sources, choices, None, torch.device("cuda"), record) == "compact"


def test_episodes_left_out_of_a_parent_stay_marked(data, tmp_path):
    run(*command(data, tmp_path / "base", "--exclude", 2))
    other = write_zarr(tmp_path / "other.zarr", random_episodes(seed=1))
    run(*command(other, tmp_path / "tuned", "--from", tmp_path / "base"))
    base, tuned = (load_checkpoint(tmp_path / name)[0].excluded for name in ("base", "tuned"))
    assert len(base) == 1
    assert tuned == base
