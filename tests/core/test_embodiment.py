import json

import pytest

from actuo import ActuoError
from actuo.embodiment import Embodiment, built_in_names, load_embodiment
from actuo.schema import from_plain, to_plain

ARM = """
name = "bras à café"
fps = 10

[[state]]
name = "hand"
key = "state"
dimensions = ["x", "y", "z"]
kind = "position"
unit = "m"

[[action]]
key = "action"
size = 3
kind = "position"
unit = "m"
relative_to = "hand"
"""


def load(tmp_path, content):
    path = tmp_path / "arm.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_embodiment(path)


@pytest.mark.parametrize("name", built_in_names())
def test_built_ins_survive_json(name):
    embodiment = load_embodiment(name)
    assert from_plain(Embodiment, json.loads(json.dumps(to_plain(embodiment))), "test") == embodiment


def test_the_pixel_embodiment_sees_only_the_pusher():
    assert [part.dimensions for part in load_embodiment("pusht-pixels").state] == [("pusher_x", "pusher_y")]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean = load(tmp_path, ARM)
    assert clean.name == "bras à café"
    assert load(tmp_path, b"\xef\xbb\xbf" + ARM.replace("\n", "\r\n\r\n").encode()) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fps = 10", 'fps = "10"', "fps must be a finite number"),
        ("fps = 10", "fps = nan", "fps must be a finite number"),
        ("fps = 10", "fps = 0", "positive `fps`"),
        ("fps = 10", "fsp = 10", "unknown entry 'fsp'"),
        ("fps = 10", "fps = ", "not valid UTF-8 TOML"),
        ('key = "action"', "", "needs the entry 'key'"),
        ("size = 3", "", "needs `dimensions` or a `size`"),
        ('unit = "m"', 'unit = "M."', 'write "m"'),
        ("size = 3", "size = 2", "same `size`"),
        ("size = 3", "size = 10000000000", "from 1 to 4096"),
        ('relative_to = "hand"', 'relative_to = "foot"', "not a state part"),
        ('relative_to = "hand"', 'relative_to = "hand"\nmode = "delta"', "a delta is relative already"),
        ('unit = "m"\nrelative', 'unit = "mm"\nrelative', "same `unit`"),
        ('size = 3\nkind = "position"', 'size = 3\nkind = "gripper"', "`open` and `closed`"),
        ('size = 3\nkind = "position"', 'size = 3\nkind = "rotation"', "`rotation` form"),
        ("[[action]]", '[[state]]\nkey = "state"\nsize = 1\n[[action]]', "start = 3"),
        ("[[action]]", "[action]", "action must be a list"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(ActuoError, match=message) as error:
        load(tmp_path, ARM.replace(old, new))
    assert "arm.toml" in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [("#" * 2_000_000, "too large"), ("a = " + "[" * 100_000, "not valid")],
    ids=["size", "depth"],
)
def test_oversized_files_are_refused(tmp_path, content, message):
    with pytest.raises(ActuoError, match=message):
        load(tmp_path, content)


def test_an_unknown_name_lists_the_built_ins():
    with pytest.raises(ActuoError, match="pusht-state"):
        load_embodiment("pusht")
