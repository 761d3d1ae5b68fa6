import json

import numpy as np
from browser import opened
from synthetic import random_episodes, run, write_zarr

import actuo


def test_the_demo_learns_both_routes_and_its_report_plays(tmp_path, capsys):
    run("demo", "--out", tmp_path, "--episodes", 60, "--steps", 500)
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
            assert float(table[family]["Score"]) >= 0.9
            assert min(int(table[family]["Left"]), int(table[family]["Right"])) >= 10
        assert page.get_by_alt_text("Paths").is_visible()
        assert page.locator("video").count() == 12
        play = "v => v.play().then(() => new Promise(done => v.ontimeupdate = () => done(v.videoWidth)))"
        assert page.locator("video").first.evaluate(play) == 256


def test_the_data_report_shows_names_as_text(tmp_path, capsys):
    name = "<i>$x^$ [red]&amp;"
    data = write_zarr(tmp_path / "arm.zarr", random_episodes())
    (tmp_path / "arm.toml").write_text(
        f'state = [{{key = "state", size = 3}}]\naction = [{{key = "action", dimensions = ["{name}", "y"]}}]'
    )
    run(
        "train",
        "flow",
        "--data",
        data,
        "--out",
        tmp_path / "<b>run",
        "--embodiment",
        tmp_path / "arm.toml",
        "--steps",
        1,
    )
    run("eval", tmp_path / "<b>run", "--data", data)
    assert name in capsys.readouterr().out
    run("eval", tmp_path / "<b>run", "--data", data, "--json", "--report", tmp_path / "page.html")
    summary = json.loads(capsys.readouterr().out)
    with opened(tmp_path / "page.html") as page:
        assert page.locator("b, i").count() == 0
        cells = page.locator("tr").nth(1).locator("td").all_inner_texts()
        assert cells[0] == name
        assert cells[2:] == [f"{error:.4g}" for error in summary["dimensions"][0]["error"].values()]
        assert page.locator("img").count() == 2
