"""The `actuo` command. Each command is a dataclass of options whose `run` imports what it needs."""

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import tyro

from actuo import __version__
from actuo.errors import ActuoError

# Command `name` is the class `Name` in the module `name`. Beside it are the extras that bring its libraries.
COMMANDS = {
    "demo": "`all` extra",
    "collect": "`sim` extra",
    "inspect": "`data` extra",
    "convert": "`data` extra",
    "train": "`train` extra",
    "eval": "`train` extra, and for --env with `sim` too",
    "serve": "`serve` extra",
    "run": "`control` extra, with `data` to record, and with `sim` for a simulated task",
    "bench": "`all` extra",
}


def main(arguments: Sequence[str] | None = None) -> None:
    logger = logging.getLogger("actuo")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StandardError()]
    try:
        command = parse(sys.argv[1:] if arguments is None else arguments)
        command.run()
    except ActuoError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        extras = COMMANDS[type(command).__name__.lower()]
        sys.exit(f"error: this command needs {error.name}. Install Actuo with its {extras}.")
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def parse(arguments: Sequence[str]) -> Any:
    """The command that they name. Exits instead after printing help, the version, or what is wrong."""
    if list(arguments) == ["--version"]:
        print(f"actuo {__version__}")
        sys.exit(0)
    command = tyro.extras.subcommand_cli_from_dict(
        {name: getattr(import_module(f"actuo.cli.{name}"), name.title()) for name in COMMANDS},
        prog="actuo",
        description=f"Actuo {__version__} turns robot demonstrations into a policy that runs on a robot.",
        args=arguments or ["--help"],
    )
    # A shell leaves the ~ of --out=~/run as it is. Path's own method would fail on a name such as ~draft.
    paths = {name: value for name, value in vars(command).items() if isinstance(value, Path)}
    return replace(command, **{name: Path(os.path.expanduser(path)) for name, path in paths.items()})  # noqa: PTH111


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since a progress bar swaps it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)
