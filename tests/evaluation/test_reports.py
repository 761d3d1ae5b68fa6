import json

from browser import opened
from synthetic import random_episodes, run, write_zarr

from actuo.evaluation.closed_loop import evaluate_on_task
from actuo.evaluation.reports import write_task_report


def test_the_task_report_plays_and_shows_traces_curves_and_subtasks_as_text(tmp_path):
    result = evaluate_on_task(None, "detour", episodes=3, videos=1, latency_ms=200)
    filmed = result.rollouts[0]
    filmed.traces = {"joints": filmed.path, "joint_targets": filmed.path}
    filmed.subtasks = [(0, "<b>go</b>")]
    write_task_report(tmp_path / "report.html", "title", {"expert": result}, {"loss": ([0, 9], [2, 1])})
    with opened(tmp_path / "report.html") as page:
        for picture in ("Paths", "Training curves", "Joints in episode 0"):
            assert page.get_by_alt_text(picture).is_visible()
        assert "From step 0: <b>go</b>" in page.inner_text("body")
        assert "Replies came 200 ms late" in page.inner_text("body")
        play = "v => v.play().then(() => new Promise(done => v.ontimeupdate = () => done(v.videoWidth)))"
        assert page.locator("video").evaluate(play) == 256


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
        assert cells[1:] == [f"{error:.4g}" for error in summary["dimensions"][0]["error"].values()]
        assert page.locator("img").count() == 2


def test_no_report_is_written_through_a_link_that_leads_out_of_the_run(tmp_path, refused):
    (tmp_path / "run").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "run" / "reports").symlink_to(tmp_path / "elsewhere")
    assert "leads out of the run" in refused("eval", tmp_path / "run", "--env", "detour")
    assert not any((tmp_path / "elsewhere").iterdir())
