import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from browser import opened
from scipy import optimize, special, stats
from synthetic import random_episodes, run, write_zarr

from actuo.envs import find_task
from actuo.errors import ActuoError
from actuo.evaluation.closed_loop import evaluate_on_task
from actuo.evaluation.comparison import compare_on_task
from actuo.evaluation.differences import differences
from actuo.evaluation.intervals import mean_margin, paired_interval, paired_p_value, wilson_interval

COUNTS = [(0, 0, 1), (0, 0, 200), (1, 7, 21), (30, 12, 200), (0, 9, 100), (5, 5, 10), (199, 0, 200)]


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (10, 10), (1, 1), (76, 200), (199, 200)])
def test_wilson_intervals_are_those_of_scipy(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(expected)


@pytest.mark.parametrize("count", [2, 3, 10, 200, 20_000])
def test_a_means_interval_is_that_of_scipy(count):
    values = np.random.default_rng(0).normal(size=count)
    expected = stats.ttest_1samp(values, 0).confidence_interval().high - values.mean()
    assert mean_margin(values.tolist()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("gained", "lost", "pairs"), COUNTS)
def test_a_paired_interval_ends_where_the_score_test_rejects(gained, lost, pairs):
    """The likeliest shares are searched for here, where the interval has a formula."""
    counts = np.array([gained, lost, pairs - gained - lost])
    for bound in paired_interval(gained, lost, pairs):

        def shares(lost_share, bound=bound):
            return np.array([lost_share + bound, lost_share, 1 - 2 * lost_share - bound])

        likeliest = optimize.minimize_scalar(
            lambda share: -special.xlogy(counts, shares(share)).sum(),
            bounds=(max(0, -bound), (1 - bound) / 2),
            options={"xatol": 1e-12},
        )
        pearson = stats.chisquare(counts, pairs * shares(likeliest.x)).statistic
        assert pearson == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)
    expected = stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1
    assert paired_p_value(gained, lost) == pytest.approx(expected)


@pytest.mark.parametrize("shares", [(0.02, 0.02), (0.2, 0.05), (0.01, 0.5)])
def test_paired_intervals_hold_the_truth_as_often_as_they_claim(shares):
    draws = np.random.default_rng(0).multinomial(100, [*shares, 1 - sum(shares)], 2000).tolist()
    low, high = np.transpose([paired_interval(gained, lost, 100) for gained, lost, _ in draws])
    assert 0.935 < np.mean((low <= shares[0] - shares[1]) & (shares[0] - shares[1] <= high)) < 0.99
    assert (paired_interval(9, 0, 9)[1], paired_interval(0, 9, 9)[0]) == (1, -1)


def test_compared_policies_score_as_they_do_alone_and_are_paired_start_by_start(told, capsys):
    def evaluated(*arguments):
        run(
            "eval",
            *arguments,
            "--env",
            "detour",
            "--level",
            "told",
            "--episodes",
            30,
            "--videos",
            0,
            "--json",
        )
        return json.loads(capsys.readouterr().out)

    deaf = evaluated(told / "deaf", "--swap-prompts", False)
    both = evaluated(told / "deaf", "--against", told / "listens", "expert")
    assert (both["scores"], both["swapped_prompts"], deaf["swapped_prompts"]) == (deaf["scores"], None, None)
    listens, expert = both["against"]
    assert listens["request_ms"] > 0
    assert (listens["subtask_ms"], expert["request_ms"], len(both["differences"])) == (None, None, 3)
    row, changes = both["differences"][0], np.subtract(listens["scores"], deaf["scores"])
    assert (row["policy"], row["against"]) == (str(told / "listens"), str(told / "deaf"))
    assert (row["gained"], row["lost"]) == ((changes > 0).sum(), (changes < 0).sum())
    assert row["success_rate"] == row["score"] == pytest.approx(changes.mean())
    assert row["success_interval"][0] > 0
    with opened(Path(both["report"])) as page:
        cells = page.locator("#differences tr").nth(1).locator("td").all_inner_texts()
        assert cells[2].startswith(f"{100 * changes.mean():+.1f} (")
        assert f"{listens['request_ms']:.1f} ms" in page.inner_text("body")


def test_the_table_has_the_difference(told, capsys):
    run(
        "eval",
        "expert",
        "--against",
        told / "deaf",
        "--env",
        "detour",
        "--episodes",
        4,
        "--videos",
        0,
        "--report",
        told / "table.html",
    )
    assert f"{told / 'deaf'}  expert   +0.0 (-49.0 to +49.0)" in capsys.readouterr().out


def test_runs_on_other_starts_are_not_paired():
    runs = {
        str(seed): evaluate_on_task(None, "detour", episodes=2, seed=seed, videos=0).summary
        for seed in (0, 1)
    }
    assert [(row["policy"], row["against"]) for row in differences(runs | {"again": runs["0"]})] == [
        ("again", "0")
    ]


def test_policies_that_would_not_meet_the_same_starts_are_refused(refused):
    small = SimpleNamespace(embodiments={"small": find_task("darkstore", arm="so101").embodiment})
    with pytest.raises(ActuoError, match="--arm so101, and expert with panda"):
        compare_on_task({"small": small, "expert": None}, "darkstore")
    assert "named twice" in refused("eval", "expert", "--against", "expert", "--env", "detour")
    with pytest.raises(ActuoError, match="small: The policy for darkstore-so101 does not fit"):
        compare_on_task({"expert": None, "small": small}, "detour")


def test_on_data_policies_share_their_unseen_episodes_and_the_shorter_chunk(tmp_path, capsys, refused):
    data = write_zarr(tmp_path / "arm.zarr", random_episodes(6))
    for name, horizon, held_out in (("long", 6, 4), ("short", 2, 3)):
        options = ("--steps", 1, "--horizon", horizon, "--held-out", held_out)
        run("train", "regression", "--data", data, "--out", tmp_path / name, *options)

    def evaluated(*arguments):
        run("eval", *arguments, "--data", data, "--json")
        return json.loads(capsys.readouterr().out)

    short, long = evaluated(tmp_path / "short"), evaluated(tmp_path / "long", "--against", tmp_path / "short")
    assert (long["episode_indices"], long["horizon"]) == (short["episode_indices"], 2)
    assert long["against"][0]["errors"] == short["errors"]
    assert np.mean(short["errors"]) == pytest.approx(
        short["error"]["policy"]
    )  # The episodes are equally long.
    [row], expected = (
        long["differences"],
        stats.ttest_rel(short["errors"], long["errors"]).confidence_interval(),
    )
    assert (row["error"] - row["error_margin"], row["error"] + row["error_margin"]) == pytest.approx(
        expected, rel=1e-4
    )
    assert row["gained"] == np.less(short["errors"], long["errors"]).sum()
    assert "--chunking goes with --env" in refused(
        "eval", tmp_path / "short", "--data", data, "--chunking", "pause"
    )
    assert "--exclude goes with --data" in refused("eval", "expert", "--env", "detour", "--exclude", 1)


def test_the_p_value_of_many_pairs_is_that_of_scipy():
    assert paired_p_value(5150, 4850) == pytest.approx(stats.binomtest(5150, 10_000).pvalue)
