from dataclasses import dataclass

from actuo.cli.options import PolicyOptions
from actuo.serving.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Serve(Settings, PolicyOptions):
    """Serve a policy over openpi's websocket protocol."""

    def run(self) -> None:
        from actuo.serving.server import serve_until_stopped

        serve_until_stopped(self.load, self)
