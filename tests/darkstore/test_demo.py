import json

import numpy as np
from browser import opened
from synthetic import run

import actuo

PLAY = "v => v.play().then(() => new Promise(done => v.ontimeupdate = () => done(v.videoWidth)))"


def test_the_demos_folder_is_a_policy_with_a_report(tmp_path, capsys, refused):
    demo = ("demo", "--out", tmp_path / "demo", "--demonstrations", 3, "--steps", 4, "--episodes", 1)
    run(*demo)
    printed = capsys.readouterr().out
    assert "Followed" in printed
    with opened(tmp_path / "demo/report.html") as page:
        assert printed.endswith(f"Report: {tmp_path / 'demo/report.html'}\n")
        assert page.locator("video").first.evaluate(PLAY) == 480
        pictures = " ".join(page.locator("img").evaluate_all("images => images.map(image => image.alt)"))
        assert "joint" in pictures.lower()
        assert "training" in pictures.lower()
    run("eval", tmp_path / "demo", "--env", "darkstore", "--episodes", 1, "--videos", 0, "--json")
    assert json.loads(capsys.readouterr().out)["level"] == "first"
    assert "begun with other" in refused(*demo, "--demonstrations", 4)
    assert len(actuo.open_dataset(tmp_path / "demo/data").episodes) == 3
    assert "not empty" in refused("demo", "--out", tmp_path)
    assert "at least 1" in refused(*demo[:3], "--episodes", 0)


def test_the_detour_demo_learns_both_routes_and_its_report_plays(tmp_path, capsys):
    run("demo", "--env", "detour", "--out", tmp_path, "--episodes", 60, "--steps", 500)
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
