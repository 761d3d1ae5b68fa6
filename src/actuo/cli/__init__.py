"""The `actuo` command. Each command is a dataclass of options whose `run` imports what it needs."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import tyro

from actuo.errors import ActuoError

# Command `name` is the class `Name` in the module `name`. Beside it is the extra that brings its libraries.
COMMANDS = {
    "demo": "all",
    "collect": "sim",
    "inspect": "data",
    "convert": "data",
    "train": "train",
    "eval": "all",
    "serve": "serve",
    "run": "control",
    "bench": "train",
}


def main(arguments: Sequence[str] | None = None) -> None:
    logger = logging.getLogger("actuo")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StandardError()]
    try:
        command = tyro.extras.subcommand_cli_from_dict(
            {name: getattr(import_module(f"actuo.cli.{name}"), name.title()) for name in COMMANDS},
            prog="actuo",
            description="Turns robot demonstrations into a policy that runs on a robot.",
            args=arguments,
        )
        command.run()
    except ActuoError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        extra = COMMANDS[type(command).__name__.lower()]
        sys.exit(f"error: this command needs {error.name}. Install Actuo with its `{extra}` extra.")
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
