"""Training's view of one camera: any frame of many episodes, at training size.

Episodes are cut into pieces, and each piece that fits the cache is decoded once into an entry. Any other
frame is decoded when it is asked for, to the same bytes, so the cache's state never changes a result.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import distributions
from typing import NamedTuple

import numpy as np

from actuo.data.cache import BUDGET_VARIABLE, FOLDER_VARIABLE, Cache, entry_name
from actuo.data.dataset import Episode, FrameSource
from actuo.data.frames import recent_blocks
from actuo.data.stored import key_of
from actuo.errors import ActuoError
from actuo.images import Framing, fit_image
from actuo.parallel import map_on_cores

logger = logging.getLogger(__name__)
_said: dict[str, object] = {}

PIECE_BYTES = 8 << 20  # Bounds each decoding thread's memory, and spreads a long episode over the cores.


class _Piece(NamedTuple):
    source: FrameSource | None  # None where the episode lacks the camera.
    content: str  # The source's content key.
    start: int  # Frames of the episode.
    stop: int
    name: str  # Of its entry.


class FrameStore:
    """Frames are numbered through `episodes` in order. An episode without the camera gives black frames."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        key: str,
        size: int | Framing,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Fills the cache as far as its budget allows; `advance` is told how many more frames are ready."""
        self._framing = Framing.of(size)
        self._shape = (*self._framing.size, 3)
        self._frame_bytes = math.prod(self._shape)
        self._cache = Cache()
        self._unwritable = False
        cut = partial(self._cut, key, _method(self._framing))
        self._pieces = [piece for pieces in map_on_cores(cut, episodes) for piece in pieces]
        self._first_rows = np.cumsum([0] + [piece.stop - piece.start for piece in self._pieces])
        self._uncached = self._fill(advance)
        recent_blocks.clear()  # They would take up memory for the whole run.

    @property
    def streams(self) -> bool:
        """Whether `take` has to decode some of the frames."""
        return bool(self._uncached)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Frame numbers [...] to uint8 [..., height, width, 3]. Thread-safe."""
        flat = rows.ravel()
        frames = np.empty((len(flat), *self._shape), dtype=np.uint8)
        numbers = self._first_rows.searchsorted(flat, side="right") - 1
        offsets = flat - self._first_rows[numbers]
        # Consecutive frames of one piece, such as a sample's history, are fetched together.
        begins = np.flatnonzero((np.diff(flat, prepend=-2) != 1) | (offsets == 0))
        runs = np.stack([numbers[begins], offsets[begins], begins, np.diff(begins, append=len(flat))], axis=1)
        missing = []
        for number, offset, begin, count in sorted(runs.tolist()):  # Decoders are fastest going forward.
            piece, out = self._pieces[number], frames[begin : begin + count]
            if piece.source is None:
                out[:] = 0
            elif not self._read(piece, offset, out):
                missing.append((piece.source, piece.start + offset, out))
        if missing:
            list(map_on_cores(lambda run: self._decode(*run), missing))
        return frames.reshape(*rows.shape, *frames.shape[1:])

    def _cut(self, key: str, method: str, episode: Episode) -> list[_Piece]:
        """Taking a video's content key also lists its frames, which finds a truncated file."""
        if (source := episode.cameras.get(key)) is None:
            return [_Piece(None, "", 0, len(episode), "")]
        content, step = source.content_key(), max(1, PIECE_BYTES // self._frame_bytes)
        pieces = []
        for start in range(0, len(episode), step):
            stop = min(start + step, len(episode))
            name = entry_name(key_of(content, method, start), (stop - start) * self._frame_bytes)
            pieces.append(_Piece(source, content, start, stop, name))
        return pieces

    def _fill(self, advance: Callable[[int], None]) -> set[str]:
        """Writes the entries that are absent, and gives the names of those that stay so."""
        wanted = [piece.name for piece in self._pieces if piece.source is not None]
        admitted = self._admit(wanted)
        absent = [p for p in self._pieces if p.name in admitted and not self._cache.holds(p.name)]
        advance(int(self._first_rows[-1]) - sum(piece.stop - piece.start for piece in absent))
        # Processes share the work by first passing over what another is writing, then waiting for it.
        for wait in (False, True):
            pending, absent = absent, []
            for piece, written in zip(
                pending, map_on_cores(partial(self._write, wait), pending), strict=True
            ):
                if not written:
                    absent.append(piece)
                if written or wait:
                    advance(piece.stop - piece.start)
        return (set(wanted) - admitted) | {piece.name for piece in absent}

    def _admit(self, wanted: list[str]) -> set[str]:
        if self._cache.budget == 0 or not wanted:
            return set()
        try:
            admitted = self._cache.lease(wanted)
        except OSError as error:
            self._stop_writing(error)
            return set(wanted)  # What an earlier run left can still be read.
        if not admitted.issuperset(wanted):
            _say_once(
                f"The frames do not all fit the cache in {self._cache.folder}, so the rest are decoded as "
                f"they are needed, which is slower. Raise {BUDGET_VARIABLE}, or set {FOLDER_VARIABLE} to a "
                "folder on a larger disk."
            )
        return admitted

    def _write(self, wait: bool, piece: _Piece) -> bool:
        """Whether the piece's entry now exists."""
        if self._unwritable or piece.source is None:
            return False
        try:
            with self._cache.claim(piece.name, wait):
                if self._cache.holds(piece.name):
                    return True
                frames = np.empty((piece.stop - piece.start, *self._shape), dtype=np.uint8)
                self._decode(piece.source, piece.start, frames)
                if piece.source.content_key() != piece.content:  # Later runs would get the wrong frames.
                    raise ActuoError(f"{piece.source.location} changed while it was read. Start again.")
                self._cache.write(piece.name, frames)
                return True
        except OSError as error:
            if wait or not isinstance(error, TimeoutError):
                self._stop_writing(error)
            return False

    def _stop_writing(self, error: OSError) -> None:
        self._unwritable = True
        _say_once(
            f"Cannot write to the cache in {self._cache.folder} ({error.strerror or 'another job holds it'})"
            f". Frames that it lacks are decoded as they are needed, which is slower. Set {FOLDER_VARIABLE} "
            "to use another folder."
        )

    def _read(self, piece: _Piece, offset: int, out: np.ndarray) -> bool:
        if piece.name in self._uncached:
            return False
        if self._cache.read_into(piece.name, offset * self._frame_bytes, out):
            return True
        self._uncached.add(piece.name)
        _say_once(f"Files have gone from {self._cache.folder}. Their frames are decoded as they are needed.")
        return False

    def _decode(self, source: FrameSource, start: int, out: np.ndarray) -> None:
        for row, frame in enumerate(source.read(start, start + len(out))):
            out[row] = fit_image(frame, self._framing)


@cache
def _method(framing: Framing) -> str:
    """Identifies how stored bytes become frames: the libraries, and what resizing does to test pictures."""
    versions = [each.version for name in ("actuo", "av", "pillow") for each in distributions(name=name)]
    digest = hashlib.sha256(repr((framing, versions)).encode())
    for height, width in ((11, 7), (framing.height + 1, 2 * framing.width), (480, 640)):
        noise = hashlib.shake_128().digest(height * width * 3)
        digest.update(fit_image(np.frombuffer(noise, np.uint8).reshape(height, width, 3), framing).tobytes())
    return digest.hexdigest()


def _say_once(message: str) -> None:
    mine = object()
    if _said.setdefault(message, mine) is mine:  # Atomic, as several threads meet a full disk together.
        logger.warning("%s", message)
