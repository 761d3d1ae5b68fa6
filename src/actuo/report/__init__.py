"""Self-contained HTML pages: pictures, plots and videos are inside the file, and all text is escaped."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from actuo.errors import ActuoError
from actuo.files import check_outside, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY, RED = "#2563c9", "#d9770b", "#7b818c", "#c93030"

_STYLE: Any = {
    "text.parse_math": False,  # Names from users' data may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


def check_page_path(path: Path, dataset: Path | None = None) -> None:
    """Call it before the work, so that a mistake costs no time and a page replaces nothing but a page."""
    if path.suffix not in (".html", ".htm") or path.is_dir():
        raise ActuoError(f"--report must name an .html file, not {path}.")
    if dataset is not None:
        check_outside(path, dataset, "Give --report a path elsewhere.")


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fills one of `templates/` and writes it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    write_text(path, environment.get_template(template).render(values))


@contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """A figure of that size in inches, in the pages' style. Call `figure_uri` inside the block."""
    import matplotlib  # It takes a second, which processes that only film would pay too.
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def figure_uri(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=140)
    return data_uri("image/png", buffer.getvalue())


class Film:
    """H.264 in mp4, which every browser plays. Frames are encoded as they come, so none is kept."""

    def __init__(self, height: int, width: int, fps: float) -> None:
        import av

        self._buffer = io.BytesIO()
        self._container = av.open(self._buffer, "w", format="mp4")
        # Many episodes are filmed at once, and each thread of an encoder holds frames of its own.
        options = {"preset": "veryfast", "threads": "1"}
        stream = self._container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width = height - height % 2, width - width % 2  # H.264 needs even sides.
        self._stream = stream

    def add(self, frame: np.ndarray) -> None:
        """uint8 [H, W, 3]"""
        import av

        picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
        self._container.mux(self._stream.encode(picture))

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._buffer.getvalue()


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
