import numpy as np
import pytest
from synthetic import random_episodes, run, write_zarr

import actuo
from actuo.embodiment import Embodiment, Part
from actuo.evaluation import open_loop, reports
from actuo.evaluation.action_errors import action_errors
from actuo.evaluation.open_loop import evaluate_on_data
from actuo.training.sources import open_sources


def test_errors_are_those_of_a_plain_loop_over_the_held_out_episode(camera_run, monkeypatch):
    monkeypatch.setattr(open_loop, "_BLOCK", 4)
    folder, data = camera_run
    [source] = open_sources([str(data)])
    result = evaluate_on_data(actuo.load_policy(folder), actuo.open_dataset(data))
    assert result.summary["episode_indices"] == [episode.index for episode in source.held_out.episodes]
    recorded, predicted = source.held_out.actions, result.replays[0].predicted
    pairs = [(now, then) for now in range(1, 12) for then in range(now, 12)]
    guesses = {
        "policy": [predicted[now, then - now] for now, then in pairs],
        "mean_action": source.training.actions.mean(axis=0),
        "repeated_action": [recorded[now - 1] for now, _ in pairs],
    }
    for name, guess in guesses.items():
        expected = np.abs(guess - recorded[[then for _, then in pairs]]).mean(axis=0)
        assert [row["error"][name] for row in result.summary["dimensions"]] == pytest.approx(
            expected, rel=1e-5
        )


@pytest.mark.parametrize(
    ("frames", "size", "plotted", "caption"),
    [(10, 2, 10, "Frame"), (1000, 4, 256, "Frame, of 1,000 (the first 3 of 4 dimensions)")],
)
def test_the_plot_puts_each_chunk_at_its_frames(monkeypatch, frames, size, plotted, caption):
    monkeypatch.setattr(reports, "figure_uri", lambda figure: figure)
    monkeypatch.setattr(reports, "_PLOTTED_DIMENSIONS", 3)
    due = np.arange(frames)[:, None, None] + np.arange(4)[:, None] + np.zeros(size)
    figure = reports._plot_replay(open_loop.Replay(0, due[:, 0], due), list("abcd"[:size]))
    assert (len(figure.axes), figure.get_supxlabel()) == (min(size, 3), caption)
    for line in figure.axes[-1].lines:
        drawn = line.get_xydata()[np.isfinite(line.get_xdata())]
        assert drawn.tolist() == [[frame, frame] for frame in range(plotted)]


def test_trained_episodes_are_recognised_in_a_dataset_that_has_grown(camera_run, tmp_path):
    cameras = ("top", "wrist")
    grown = write_zarr(
        tmp_path / "arm.zarr", random_episodes(2, cameras=cameras, seed=9) + random_episodes(cameras=cameras)
    )
    policy = actuo.load_policy(camera_run[0])
    [held_out] = evaluate_on_data(policy, actuo.open_dataset(camera_run[1])).summary["episode_indices"]
    assert evaluate_on_data(policy, actuo.open_dataset(grown)).summary["episode_indices"] == [
        0,
        1,
        held_out + 2,
    ]


def test_data_that_cannot_give_an_honest_figure_is_refused(camera_run, tmp_path, refused):
    data = write_zarr(tmp_path / "arm.zarr", random_episodes())
    run("train", "flow", "--data", data, "--out", tmp_path / "run", "--steps", 1, "--held-out", 0)
    assert "trained on every episode" in refused("eval", tmp_path / "run", "--data", data)
    assert "no frames for camera 'top'" in refused("eval", camera_run[0], "--data", data)
    wider = write_zarr(tmp_path / "wider.zarr", random_episodes(action=3))
    assert "widths" in refused("eval", tmp_path / "run", "--data", wider)


def test_angles_wrap_and_a_quaternion_equals_its_negative():
    parts = (
        Part("a", "yaw", size=1, kind="angle", unit="deg"),
        Part("a", "q", 1, kind="rotation", rotation="quat_wxyz"),
    )
    robot = Embodiment("arm", parts, (Part("state", size=1),))
    errors = action_errors(
        robot, np.array([179, 1.0, 0, 0, 0]), np.array([[-179, -1, 0, 0, 0], [179, 1, 1, 0, 0]])
    )
    np.testing.assert_allclose(errors, [[2, 0], [0, np.pi / 2]], atol=1e-9)


def test_data_with_the_same_joints_in_another_order_is_refused(tmp_path, refused):
    for name, joints in (("first", ["pan", "lift"]), ("second", ["lift", "pan"])):
        with actuo.Recorder(tmp_path / name, fps=10, names={"action": joints}) as recorder:
            for value in range(3):
                recorder.add({"observation.state": np.float32([value]), "action": np.float32([value, 1])})
            recorder.save_episode()
    run("train", "flow", "--data", tmp_path / "first", "--out", tmp_path / "run", "--steps", 1)
    assert "in the order ['lift', 'pan']" in refused("eval", tmp_path / "run", "--data", tmp_path / "second")
