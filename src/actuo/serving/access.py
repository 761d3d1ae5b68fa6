"""Who may connect, and over what."""

import hmac
import ipaddress
import ssl

from websockets.datastructures import Headers

from actuo.errors import ActuoError
from actuo.remote import wire
from actuo.serving.settings import Settings


class Access:
    def __init__(self, settings: Settings, api_key: str | None) -> None:
        api_key = (api_key or "").strip()  # A key read from a file often ends with a newline.
        if not api_key and not _is_loopback(settings.host):
            raise ActuoError(
                f"Other machines can reach {settings.host!r}, so serving there needs a key. "
                f"Set {wire.API_KEY_VARIABLE} on the server and on each client."
            )
        if not (api_key.isascii() and api_key.isprintable()):
            raise ActuoError(f"{wire.API_KEY_VARIABLE} travels in a header, so use printable ASCII for it.")
        self._authorization = wire.authorization(api_key).encode() if api_key else None
        # Browsers send an origin in lower case, and without the slash that their address bar shows.
        self._origins = {origin.lower().rstrip("/") for origin in settings.allow_origin}
        self.tls = _tls_context(settings)

    def allows_origin(self, headers: Headers) -> bool:
        """Without this check, any web page that is open on this machine could connect."""
        return self._origins.issuperset(headers.get_all("Origin"))

    def allows_key(self, headers: Headers) -> bool:
        offered = ", ".join(headers.get_all("Authorization")).encode(errors="replace")
        return self._authorization is None or hmac.compare_digest(offered, self._authorization)


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # Never prompts.
    except OSError as error:
        files = " and ".join(str(path) for path in (settings.tls_cert, settings.tls_key) if path)
        raise ActuoError(
            f"Cannot set up TLS from {files}: {error}. "
            "Give --tls-cert a PEM certificate, and --tls-key its key without a passphrase."
        ) from error
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
