from actuo.files import write_text


def test_writing_follows_no_link_that_lies_in_the_way(tmp_path):
    (tmp_path / "precious").write_text("kept")
    for name in ("page.html", "page.html.partial"):
        (tmp_path / name).symlink_to(tmp_path / "precious")
    write_text(tmp_path / "page.html", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "precious": "kept",
        "page.html": "new",
    }
