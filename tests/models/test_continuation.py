"""A chunk goes on from the actions that are committed, whether its model was trained to or is guided."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic import write_zarr

import actuo
from actuo import ActuoError
from actuo.models.continuation import Committed
from actuo.recipes import Choices, make_plan
from actuo.training.sources import open_sources
from actuo.training.trainer import Machine, train

RAMP = np.linspace(0, 1, 16, dtype=np.float32)[:, None]
START = {"state": np.zeros(1, np.float32)}


@pytest.fixture(scope="module", params=["flow", "diffusion"])
def forks(request, tmp_path_factory):
    """From one state, half the demonstrations ramp up and half down. Its policy, in both forms."""
    folder = tmp_path_factory.mktemp("forks")
    episodes = [{"state": np.abs(RAMP), "action": sign * (0.2 + RAMP)} for sign in (1, -1)]
    data = write_zarr(folder / "data.zarr", episodes)
    [source] = open_sources([str(data)])
    plan = make_plan(request.param, [source], Choices(steps=400, batch_size=64))
    network = replace(plan.model.network, width=64, depth=2)
    for form, most in (("trained", 8), ("guided", 0)):
        model = replace(plan.model, network=network, max_committed=most)
        train(replace(plan, model=model), [source], folder / form, Machine(save_every=400))
    return {form: actuo.load_policy(folder / form) for form in ("trained", "guided")}


@pytest.mark.parametrize("form", ["trained", "guided"])
def test_the_rest_of_the_chunk_keeps_to_the_committed_side(forks, form):
    policy = forks[form]
    assert policy.metadata["continuation"] == form

    def ends(**running):
        replies = policy.infer_batch([START | running] * 24, range(24))
        for reply in replies if running else ():
            assert np.array_equal(reply["actions"][:3], running["committed"])
        return np.array([reply["actions"][6, 0] for reply in replies])

    assert 0.15 < (ends() > 0).mean() < 0.85
    for sign in (1, -1):
        last = sign * (0.2 + RAMP)
        assert (sign * ends(committed=last[:3], planned=last[3:12]) > 0.3).mean() > 0.9


@pytest.mark.parametrize("form", ["trained", "guided"])
def test_a_batch_mate_that_continues_changes_no_other_reply(forks, form):
    together = forks[form].infer_batch([START | {"committed": RAMP[:2]}, START], [0, 1])
    np.testing.assert_allclose(together[1]["actions"], forks[form].infer(START, seed=1)["actions"], atol=1e-3)


@pytest.mark.parametrize("rows", [RAMP[:9], RAMP[:2, 0], np.full((2, 1), np.nan), "soon"])
def test_unfit_committed_actions_are_refused(forks, rows):
    with pytest.raises(ActuoError, match="committed"):
        forks["trained"].infer(START | {"committed": rows})


def test_training_draws_every_delay_and_most_often_none():
    torch.manual_seed(0)
    counts = Committed.draw(torch.zeros(4000, 16, 1), 8).mask.sum(1).bincount()
    assert len(counts) == 9
    assert counts.min() > 100
    assert counts.argmax() == 0
