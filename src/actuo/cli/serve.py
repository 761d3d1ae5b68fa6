from dataclasses import dataclass

from actuo.cli.options import PolicyOptions


@dataclass(frozen=True, kw_only=True)
class Serve(PolicyOptions):
    """Serve a policy over openpi's websocket protocol."""

    host: str = "127.0.0.1"
    """Any address but loopback needs a key in the variable ACTUO_API_KEY."""
    port: int = 8000
    """0 picks a free one."""

    def run(self) -> None:
        from actuo.serving.server import serve_until_stopped

        serve_until_stopped(self.load(), self.host, self.port)
