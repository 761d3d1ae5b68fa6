"""What an operator may choose. These are also the options of `actuo serve`."""

from dataclasses import dataclass
from pathlib import Path

from actuo.errors import ActuoError

_RANGES = {
    "port": (0, 65535),
    "max_batch": (1, 1024),
    "max_queue": (1, 100_000),
    "max_connections": (1, 100_000),
    "max_buffered_mib": (1, 1 << 20),
    "drain_s": (0, 3600),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    """Any address but loopback needs a key in the variable ACTUO_API_KEY."""
    port: int = 8000
    """0 picks a free one."""
    tls_cert: Path | None = None
    """A PEM certificate chain, to serve wss://."""
    tls_key: Path | None = None
    """Its private key, unless the certificate's file holds it."""
    allow_origin: tuple[str, ...] = ()
    """Web pages that may connect, such as http://localhost:3000. By default none may."""
    max_batch: int = 32
    """The most requests that run together."""
    max_queue: int = 128
    """The most requests that wait for their turn. Further ones are refused at once."""
    max_connections: int = 512
    """The most robots connected at a time."""
    max_buffered_mib: int = 512
    """Of messages held for all clients together. Beyond it, the client that holds the most is dropped."""
    drain_s: float = 20.0
    """How long the requests in hand may take after SIGTERM."""

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise ActuoError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {value}.")
        if self.tls_key and not self.tls_cert:
            raise ActuoError("--tls-key needs its certificate: give --tls-cert too.")
