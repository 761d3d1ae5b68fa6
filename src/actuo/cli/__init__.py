"""The `actuo` command. Each command is a dataclass of options whose `run` imports what it needs."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import tyro

from actuo.errors import ActuoError

# Command `name` is the class `Name` in the module `name`.
COMMANDS = ("demo", "collect", "inspect", "convert", "train", "eval", "serve", "bench")

# The extra that brings each optional library.
_EXTRAS = {
    "serve": ("torch", "safetensors"),
    "train": ("tensorboard",),
    "sim": ("gymnasium", "gym_pusht", "pymunk"),
    "data": (
        "av",
        "filelock",
        "google_crc32c",
        "h5py",
        "huggingface_hub",
        "jinja2",
        "matplotlib",
        "PIL",
        "pyarrow",
        "zarr",
    ),
}


def main(arguments: Sequence[str] | None = None) -> None:
    logger = logging.getLogger("actuo")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StandardError()]
    try:
        tyro.extras.subcommand_cli_from_dict(
            {name: getattr(import_module(f"actuo.cli.{name}"), name.title()) for name in COMMANDS},
            prog="actuo",
            description="Turns robot demonstrations into a policy that runs on a robot.",
            args=arguments,
        ).run()
    except ActuoError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        library = str(error.name).partition(".")[0]
        for extra in (extra for extra, libraries in _EXTRAS.items() if library in libraries):
            sys.exit(f"error: this command needs {library}. Install Actuo with its `{extra}` extra.")
        raise
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since a progress bar swaps it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)
