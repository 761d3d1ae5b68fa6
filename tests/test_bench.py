"""`actuo bench` on tiny inputs. These check what is reported, never how fast this machine is."""

import json
import sys

import pytest
from dataset_writers import demos, lerobot_v2

from actuo.bench import CASES, footage, inference, loading, scaling
from actuo.bench.figures import Figure
from actuo.cli import main


@pytest.fixture
def bench(capsys, monkeypatch):
    monkeypatch.setattr(footage, "MADE_UP", ((64, 96, 1),))
    monkeypatch.setattr(loading, "_STEADY_S", 0.1)
    monkeypatch.setattr(scaling, "_MAX_FEW", 1)
    monkeypatch.setattr(inference, "_CALLS", 5)

    def figures_of(*arguments):
        main(["bench", *map(str, arguments), "--json"])
        figures = json.loads(capsys.readouterr().out)["figures"]
        return {(figure["case"], figure["measure"]): figure for figure in figures}

    return figures_of


def test_the_data_cases_give_actuos_figures_alone_without_a_peer(bench):
    figures = bench("warm", "first-pass", "streaming", "recording", "--peer", "none")
    rates = [figures[case, "samples/s"] for case in ("warm", "first-pass", "streaming")]
    for figure in [*rates, figures["recording", "frames/s"]]:
        assert figure["subject"] == "made-up 96x64"
        assert figure["actuo"] > 0
        assert figure["lerobot"] is figure["ratio"] is figure["met"] is None
    assert 35 < figures["recording", "PSNR, dB"]["actuo"] < 60
    assert 0 < figures["recording", "kB a frame"]["actuo"] < 64 * 96 * 3 / 1000


def test_scaling_compares_distinct_episodes(bench, monkeypatch):
    def count(_setup, data, _job):
        keys = {camera.content_key() for e in data.dataset.episodes for camera in e.cameras.values()}
        return {"pass_s": len(keys), "peak_mb": data.frames}

    monkeypatch.setattr(scaling, "load_with_actuo", count)
    figures = bench("scaling", "--peer", "none").values()
    assert [(figure["actuo"], figure["met"]) for figure in figures] == [(10, True), (10, False)]


def test_inference_is_timed_locally_and_through_a_server(bench, tmp_path):
    figures = bench("inference", "--policy", inference._untrained(tmp_path, "flow", "pusht-pixels"))
    for way in ("local", "websocket"):
        median, p99 = (figures["inference", f"{way} {name}, ms"]["actuo"] for name in ("median", "p99"))
        assert 0 < median <= p99


def test_startup_prints_a_table(capsys):
    main(["bench", "startup"])
    assert "actuo --help  median, s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("figure", "verdict"),
    [
        (Figure("", "", "", 40, 2, min_ratio=20), "≥ 20×: met"),
        (Figure("", "", "", 39, 2, min_ratio=20), "≥ 20×: MISSED"),
        (Figure("", "", "", 39, None, min_ratio=20), ""),
        (Figure("", "", "", 11, 2, limit=10), "≤ 10: MISSED"),
    ],
)
def test_a_missed_target_is_shown(figure, verdict):
    assert figure.row()[-2] == verdict


def test_the_help_lists_every_case(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--help"])
    text = capsys.readouterr().out
    assert [case for case in CASES if case not in text] == []


def test_mistakes_are_named(bench, tmp_path):
    old = lerobot_v2(tmp_path / "old", demos())
    for arguments, message in (
        (["warmm"], "The nearest name is 'warm'"),
        (["warm", "--history", 0], "--history must be"),
        (["warm", "--peer", tmp_path / "python"], "is no program"),
        (["warm", "--peer", sys.executable, "--data", old], "LeRobot cannot read .* `actuo convert`"),
        (["warm", "--peer", sys.executable], "No module named .* --peer none"),
    ):
        with pytest.raises(SystemExit, match=message):
            bench(*arguments)
