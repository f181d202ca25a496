"""`hullbox env`."""

import os
import shlex
from pathlib import Path

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError

_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def endpoint_of(settings: Settings) -> Endpoint:
    try:
        return Endpoint.model_validate_json(_read(path := Layout(settings.data_dir).endpoint_file))
    except ValueError:
        raise HostError(f"{path} is damaged. Restart the server, which writes it again.") from None


def key_of(settings: Settings) -> str:
    return _read(Layout(settings.data_dir).key_file).strip()


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        raise HostError(
            f"No server has run in {path.parent}. Start one with `sudo hullbox serve`, or name its --data-dir. "
            "For a server elsewhere, set HULLBOX_URL and HULLBOX_API_KEY."
        ) from None
    except PermissionError:
        raise HostError(
            f"{path} is closed to you: the key belongs to whoever first started the server. "
            "Run this with sudo, or set HULLBOX_API_KEY to a key of your own."
        ) from None


def local_exports(settings: Settings) -> str:
    key = None if os.environ.get("HULLBOX_URL") else os.environ.get("HULLBOX_API_KEY")
    return export_lines(endpoint_of(settings), key or key_of(settings))


def export_lines(endpoint: Endpoint, key: str) -> str:
    # With any of these unset, a client would send some of its requests to E2B's cloud.
    variables = {
        "E2B_API_KEY": key,
        "E2B_API_URL": endpoint.url,
        "E2B_SANDBOX_URL": endpoint.url,
        "E2B_VOLUME_API_URL": endpoint.url,
        "E2B_DOMAIN": endpoint.domain,
    }
    if endpoint.trust_bundle:
        variables |= dict.fromkeys(_TRUST_VARIABLES, str(endpoint.trust_bundle))
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
