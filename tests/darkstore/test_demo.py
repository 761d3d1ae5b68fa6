"""tests/test_docs.py runs the dark store's demo, as part of the quick start."""

import numpy as np
from browser import opened
from synthetic import run

import actuo


def test_the_demo_refuses_a_folder_that_is_not_its_own_and_a_count_of_none(tmp_path, refused):
    (tmp_path / "notes.txt").touch()
    assert "not empty" in refused("demo", "--out", tmp_path)
    assert "at least 1" in refused("demo", "--out", tmp_path / "demo", "--episodes", 0)


def test_the_detour_demo_learns_both_routes_and_its_report_plays(tmp_path, capsys):
    sizes = ("--demonstrations", 40, "--steps", 350, "--episodes", 60)
    run("demo", "--env", "detour", "--out", tmp_path, *sizes)
    assert str(tmp_path / "report.html") in capsys.readouterr().out
    for family, (least, most) in {
        "regression": (0, 0.15),
        "diffusion": (0.3, 0.6),
        "flow": (0.3, 0.6),
    }.items():
        replies = actuo.load_policy(tmp_path / family).infer_batch(
            [{"observation.state": [0, -0.5]}] * 9, range(9)
        )
        # How far aside the plan is when level with the obstacle, whose radius is 0.25.
        assert least <= np.median([abs(reply["actions"][11, 0]) for reply in replies]) <= most
    with opened(tmp_path / "report.html") as page:
        header, *rows = (row.split("\t") for row in page.locator("table").first.inner_text().splitlines())
        table = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
        for family in ("diffusion", "flow"):
            outcomes = dict(outcome.split() for outcome in table[family]["Outcomes"].split(", "))
            assert float(table[family]["Score"].split()[0]) >= 0.9
            assert min(int(outcomes["left"]), int(outcomes["right"])) >= 10
        assert page.get_by_alt_text("Paths").is_visible()
        assert page.locator("video").count() == 12
