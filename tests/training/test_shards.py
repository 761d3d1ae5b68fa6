"""FSDP2 between real processes, and runs of two stages."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from synthetic import run
from training.processes import Command, assert_same_run, on_ranks

import actuo
from actuo.weights import read_step

STATE = Path("training", "state.safetensors")


@pytest.fixture(scope="module")
def runs(pi05, tmp_path_factory):
    """Their folder, and the command of each."""
    folder = tmp_path_factory.mktemp("shards")

    def tuning(out, *options):
        return (*pi05, "--steps", 4, "--save-every", 2, "--batch-size", 12, "--out", folder / out, *options)

    def staged(out):
        sizes = ("--steps", 3, "--first-stage-steps", 2, "--batch-size", 4, "--image-size", 32)
        return (*pi05[:-2], *sizes, "--save-every", 1, "--shard", "--out", folder / out)

    lean = ("--lora", 2, "--recompute", True, "--accumulate", 2)
    ends = on_ranks(
        2,
        Command(tuning("whole", "--shard")),
        Command(tuning("cut", "--shard"), last_step=2),
        Command(tuning("cut", "--shard")),
        Command(tuning("half", "--shard"), last_step=2),
        Command(tuning("replicas"), last_step=2),
        Command(tuning("lean", "--shard", *lean), last_step=2),
        Command(tuning("lean-replicas", *lean), last_step=2),
        Command(staged("stages")),
        Command(staged("stages-cut"), last_step=1),
        Command(staged("stages-cut"), last_step=2),
        Command(staged("stages-cut")),
    )
    assert ends == [0, 0]
    return folder, tuning, staged


def test_shards_resume_exactly(runs):
    assert_same_run(runs[0] / "whole", runs[0] / "cut")
    assert_same_run(runs[0] / "stages", runs[0] / "stages-cut")


@pytest.mark.parametrize("pair", [("half", "replicas"), ("lean", "lean-replicas")])
def test_shards_learn_what_replicas_do(runs, pair):
    assert_same_run(*(runs[0] / name for name in pair), tolerance=2e-5)


def test_a_sharded_run_goes_on_with_any_number_of_ranks(runs):
    folder, tuning, _ = runs
    for name in ("alone", "three", "three-replicas"):
        shutil.copytree(folder / "half", folder / name)
    run(*tuning("alone"))
    assert on_ranks(3, Command(tuning("three", "--shard")), Command(tuning("three-replicas"))) == [0] * 3
    assert_same_run(folder / "three", folder / "three-replicas", tolerance=2e-5)
    for name in ("alone", "three"):
        assert load_file(folder / name / STATE)["step.expert.output.weight"] == 4
        actuo.load_policy(folder / name)


def test_the_second_stage_starts_from_the_first_and_then_needs_it_no_more(runs, refused):
    folder, _, staged = runs
    first = folder / "stages" / "training" / "stage-1"
    before, after = (load_file(path / "model.safetensors") for path in (first, folder / "stages"))
    assert {name.partition(".")[0] for name in after.keys() - before.keys()} == {"expert"}
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=3e-3, rtol=0)
    assert "steps was 2, now 3" in refused(*staged("stages"), "--steps", 4, "--first-stage-steps", 3)
    shutil.rmtree(first)
    run(*staged("stages"))
    assert not (first / STATE).exists()
    assert read_step(folder / "stages" / STATE) == 1
