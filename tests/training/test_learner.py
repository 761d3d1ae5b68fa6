"""Ways to carry a step out must all give the same step."""

import copy

import pytest
import torch
from safetensors.torch import load_file
from synthetic import random_batch, random_episodes, run, write_zarr
from training.processes import assert_same_run

from actuo.batch import Shapes
from actuo.models import Flow, Regression
from actuo.models.chunk import NetworkConfig
from actuo.nn.encoders import VisionConfig
from actuo.training import blocks, graphs
from actuo.training.learner import Learner
from actuo.training.machine import Machine
from actuo.training.plan import Schedule
from actuo.training.ranks import Ranks

SHAPES = Shapes(state=3, action=2, cameras=0, history=1, horizon=4, image_size=32, labels=2)


def small_learner(ema, family=Regression, **options):
    torch.manual_seed(0)
    model = family(family.Config(NetworkConfig("mlp", 16, 2), VisionConfig()), SHAPES)
    schedule = Schedule(steps=20, batch_size=3, learning_rate=0.01, weight_decay=0.1, warmup=2, ema=ema)
    return Learner(model, schedule, Ranks(0, 1, torch.device("cpu")), Machine(precision="float32", **options))


def test_steps_equal_torchs_own_clipping_and_adamw_and_pass_over_unused_weights():
    learner, batch, norms = small_learner(ema=0.5), random_batch(SHAPES), []  # It has no labels.
    twin, average = copy.deepcopy(learner.model), copy.deepcopy(learner.model)
    groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in twin.parameters()]
    reference = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    for step in range(15):
        learner.step(batch, step)
        twin.loss(batch)["action"].backward()
        norms.append(torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0))
        for group in reference.param_groups:
            group["lr"] = learner.learning_rate(step)
        reference.step()
        reference.zero_grad()
        for mean, weight in zip(average.parameters(), twin.parameters(), strict=True):
            mean.data.lerp_(weight.data, max(0.5, 9 / (step + 10)))
    assert min(norms) < 1 < max(norms)
    assert learner.held_out_loss([batch]) == pytest.approx(average.loss(batch)["action"].item(), rel=1e-3)
    torch.testing.assert_close(learner.model.state_dict(), twin.state_dict(), atol=1e-5, rtol=0)
    torch.testing.assert_close(learner.result(), average.state_dict(), atol=1e-5, rtol=0)


def test_a_schedule_without_an_average_keeps_no_copy():
    learner = small_learner(ema=0)
    assert {name.partition(".")[0] for name in learner.state()} == {"model", "step", "exp_avg", "exp_avg_sq"}
    assert all(
        learner.result()[name].data_ptr() == w.data_ptr() for name, w in learner.model.named_parameters()
    )


def assert_steps_as_a_plain_one(learner):
    plain = small_learner(0.5, Flow)
    for step in range(6):
        batch = random_batch(SHAPES)
        batch.actions.add_(step)
        torch.testing.assert_close(learner.step(batch, step), plain.step(batch, step), atol=0, rtol=0)
    torch.testing.assert_close(learner.state(), plain.state(), atol=0, rtol=0)


@pytest.mark.parametrize("fault", [None, "waits", "breaks", "keeps its noise", "keeps its rate"])
def test_a_graph_is_used_only_if_it_repeats_the_plain_step(monkeypatch, fault):
    learner, replays = small_learner(0.5, Flow), []

    class Recorder:
        """In place of CUDA's."""

        def rehearse(self, step, batch):
            return step(batch), "here" if fault == "waits" else None

        def capture(self, step, batch):
            if fault == "breaks":
                raise RuntimeError("no capture")
            terms = torch.zeros(1)

            def replay():
                replays.append(True)
                if fault == "keeps its noise":
                    torch.manual_seed(0)
                if fault == "keeps its rate":
                    learner._optimiser.rate.fill_(learner.learning_rate(0))
                terms[0] = step(batch)["flow"]
                learner._optimiser.rate.fill_(learner.learning_rate(2))

            return graphs.Captured(replay, batch, ["flow"], terms)

    monkeypatch.setattr(graphs, "StepRecorder", lambda _: Recorder())
    learner._run = graphs.GraphedStep(learner._update, learner.state(), torch.default_generator)
    assert_steps_as_a_plain_one(learner)
    assert len(replays) == {None: 4, "waits": 0, "breaks": 0}.get(fault, 1)


def test_training_goes_on_if_compiling_fails(monkeypatch):
    def fail(gradient):
        raise RuntimeError("The backward pass does not compile.")

    def call(forward, *arguments):
        output = forward(*arguments)
        output.register_hook(fail)
        return output

    monkeypatch.setattr(blocks, "_compiled_caller", lambda kind: call)
    monkeypatch.setattr(Machine, "compiles", lambda self, *_: self.compile)
    assert_steps_as_a_plain_one(small_learner(0.5, Flow, compile=True))


@pytest.fixture(params=["flow", "pi05"])
def command(request, tmp_path):
    """Both draw noise, and have samples that count unequally: chunks that end early, and texts."""
    if request.param == "pi05":
        return request.getfixturevalue("pi05")
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=("top",)))
    return ("train", "flow", "--data", data, "--image-size", 32, "--device", "cpu", "--precision", "float32")


def test_accumulating_and_recomputing_give_the_whole_batchs_gradient(command, tmp_path):
    for out, options in {"whole": (), "parts": ("--accumulate", 3), "again": ("--recompute", True)}.items():
        run(*command, "--steps", 1, "--batch-size", 20, "--out", tmp_path / out, *options)
    assert_same_run(tmp_path / "whole", tmp_path / "again")
    whole, parts = (
        load_file(tmp_path / out / "training" / "state.safetensors") for out in ("whole", "parts")
    )
    for name in (name for name in whole if name.startswith("exp_avg.")):  # A tenth of the one gradient.
        torch.testing.assert_close(parts[name], whole[name], atol=1e-7, rtol=1e-3, msg=name)


def test_recomputing_keeps_fewer_activations(pi05, tmp_path):
    kept = {}
    for recompute in (False, True):
        kept[recompute] = sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=sizes: s.append(t.nbytes) or t, lambda t: t
        ):
            run(*pi05, "--steps", 1, "--out", tmp_path / str(recompute), "--recompute", recompute)
    assert sum(kept[True]) < sum(kept[False]) / 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_graphs_train_as_plain_steps_do(tmp_path, monkeypatch, caplog):
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(cameras=("top",)))
    command = ("train", "flow", "--data", data, "--steps", 12, "--image-size", 48, "--precision", "float32")
    run(*command, "--out", tmp_path / "graphed")
    assert "without CUDA graphs" not in caplog.text
    monkeypatch.setattr("actuo.training.learner._GRAPH_BELOW", 0)
    run(*command, "--out", tmp_path / "plain")
    graphed, plain = (load_file(tmp_path / out / "model.safetensors") for out in ("graphed", "plain"))
    assert (graphed["network.input.weight"] - plain["network.input.weight"]).abs().mean() < 1e-4


def test_a_cpu_with_bf16_uses_it_unasked_only_for_a_large_model(monkeypatch):
    monkeypatch.setattr("actuo.training.machine.has_bf16", lambda device: True)
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert [Machine().uses_bf16(cpu, weights) for weights in (500_000, 50_000_000)] == [False, True]
    assert Machine().uses_bf16(gpu, 500_000)
    assert Machine(precision="bf16").uses_bf16(cpu, 500_000)
