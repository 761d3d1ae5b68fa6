import json
import struct
import zlib

import numpy as np
import pytest
from dataset_examples import example_class, serialized, write_shard
from dataset_writers import all_frames, demos, encoded, rlds_steps
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from actuo.data.describe import describe
from actuo.data.formats import open_dataset, tfrecord
from actuo.errors import ActuoError

SHARD = "arm-train.tfrecord-00000-of-00001"


def random_features(rng):
    def values():
        count = rng.integers(0, 40)
        return (
            [rng.bytes(rng.integers(0, 300)) for _ in range(count)],
            rng.normal(size=count).astype(np.float32),
            rng.integers(-(2**63), 2**63 - 1, count) >> rng.integers(0, 64, count),
        )[rng.integers(3)]

    return {f"clé/{number}": values() for number in range(rng.integers(0, 6))}


def parsed(data):
    found = tfrecord.features(data, 0, len(data))
    return {
        k: f.strings(data) if f.kind == tfrecord.BYTES else f.numbers(data).tolist() for k, f in found.items()
    }


@pytest.mark.parametrize("packed", [True, False])
def test_examples_parse_as_protobuf_wrote_them(packed):
    rng, kind = np.random.default_rng(0), example_class(packed)
    for _ in range(100):
        features = random_features(rng)
        assert parsed(serialized(features, kind)) == {key: list(values) for key, values in features.items()}


def test_mangled_examples_parse_or_raise_value_errors():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        data = bytearray(serialized(random_features(rng)) + b"\0")
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            parsed(bytes(data[: rng.integers(len(data)) if rng.random() < 0.3 else -1]))
        except ValueError:
            refused += 1
    assert 50 < refused < 300


def test_no_flipped_bit_or_cut_goes_unnoticed(tmp_path):
    path, rng = write_shard(tmp_path / SHARD, map(rlds_steps, demos()[:2])), np.random.default_rng(0)
    splits = [{"name": "train", "shardLengths": ["2"]}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"splits": splits}), encoding="utf-8-sig")
    whole = path.read_bytes()
    boundary = 16 + int.from_bytes(whole[:8], "little")
    damaged = [whole[:size] for size in [0, 5, boundary, boundary + 12, *rng.integers(len(whole), size=20)]]
    for at in [*range(40), *range(boundary - 4, boundary), *rng.integers(len(whole), size=60)]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(ActuoError, match=SHARD):
            [episode.frame(0) for episode in open_dataset(tmp_path).episodes]


def test_a_record_past_the_limit_is_refused_from_its_header(tmp_path):
    size = struct.pack("<Q", 3 << 30)
    (tmp_path / SHARD).write_bytes(size + struct.pack("<I", masked_crc32c(size)))
    with pytest.raises(ActuoError, match="the limit is 2 GiB"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    demo = demos()[0]
    jpeg = encoded(demo.frames[0], "JPEG")
    at = jpeg.index(b"\xff\xc0") + 5
    huge = jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]
    write_shard(tmp_path / SHARD, [rlds_steps(demo) | {"steps/observation/image": [huge] * len(demo)}])
    with pytest.raises(ActuoError, match=r"frame 0 of .* limit"):
        open_dataset(tmp_path).episodes[0].frame(0)


def test_splits_and_placeholder_cameras(tmp_path):
    def steps(demo, wrist):
        blank = [encoded(np.zeros_like(demo.frames[0]), "JPEG")] * len(demo)
        real = [encoded(frame) for frame in demo.frames]
        return rlds_steps(demo) | {"steps/wrist": real if wrist else blank, "steps/spare": blank}

    write_shard(tmp_path / "arm-test.tfrecord-00000-of-00001", [steps(demos()[0], wrist=False)])
    write_shard(tmp_path / SHARD, [steps(demos()[1], wrist=True)])
    dataset = open_dataset(tmp_path)
    assert [(e.index, e.split, len(e)) for e in dataset.episodes] == [(0, "train", 7), (1, "test", 5)]
    assert dataset.missing_cameras == ("spare",)
    assert {c.key: c.optional for c in describe(dataset).cameras} == {
        "observation/image": False,
        "wrist": True,
    }


def test_declared_tensors(tmp_path):
    demo = demos()[0]
    pose = np.arange(20.0).reshape(5, 2, 2) / 3
    stored = {
        "pose": ([zlib.compress(row.tobytes()) for row in pose], "float64", [2, 2], "zlib"),
        "raw": ([frame.tobytes() for frame in demo.frames], "uint8", [16, 24, 3], "bytes"),
        "listed": (demo.frames, "uint8", [16, 24, 3], "none"),
        "done": (np.array([0, 0, 0, 0, 1]), "bool", [], "none"),
        "action": (demo.action, "int32", [9], "none"),  # Declared wrongly.
        "bomb": ([zlib.compress(bytes(1 << 20))] * 5, "float32", [2], "zlib"),
        "uneven": (np.arange(7.0), "float32", [-1], "none"),
    }
    tensors = {
        key: {
            "tensor": {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, "encoding": encoding}
        }
        for key, (_, dtype, shape, encoding) in stored.items()
    }
    steps = {"sequence": {"feature": {"featuresDict": {"features": tensors}}}}
    (tmp_path / "features.json").write_text(json.dumps({"featuresDict": {"features": {"steps": steps}}}))
    write_shard(tmp_path / SHARD, [{f"steps/{key}": values for key, (values, *_) in stored.items()}])
    [episode] = open_dataset(tmp_path).episodes
    np.testing.assert_array_equal(episode.columns["pose"], pose, strict=True)
    np.testing.assert_array_equal(episode.columns["action"], demo.action, strict=True)
    assert episode.frame(4)["done"] is np.True_
    for key in ("raw", "listed"):
        np.testing.assert_array_equal(all_frames(episode, key), demo.frames)
    for key, message in (("bomb", "unpacks to over"), ("uneven", "7 values do not divide among 5 steps")):
        with pytest.raises(ActuoError, match=message):
            episode.vectors(key)


def test_a_partial_download_is_read_and_reported(tmp_path, caplog):
    write_shard(tmp_path / "arm-train.tfrecord-00003-of-01024", map(rlds_steps, demos()))
    assert len(open_dataset(tmp_path).episodes) == 3
    assert "has 1 of its 1024 shards" in caplog.text


@pytest.mark.parametrize(
    "stored",
    [
        {"episode_metadata/language_instruction": ["poussé".encode()]},
        {"steps/observation/instruction": np.tile(list("poussé".encode().ljust(12, b"\0")), (2, 1))},
    ],
)
def test_other_places_for_the_instruction(tmp_path, stored):
    write_shard(tmp_path / SHARD, [{"steps/reward": np.zeros(2), **stored}])
    assert open_dataset(tmp_path).episodes[0].prompts == ["poussé"] * 2
