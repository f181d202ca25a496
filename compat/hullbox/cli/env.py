"""`hullbox env`."""

import shlex

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError

_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def endpoint_and_key(settings: Settings) -> tuple[Endpoint, str]:
    layout = Layout(settings.data_dir)
    try:
        return Endpoint.model_validate_json(layout.endpoint_file.read_bytes()), layout.key_file.read_text().strip()
    except FileNotFoundError:
        raise HostError(
            f"No server has run in {layout.root}. Start one with `sudo hullbox serve`, or name its --data-dir."
        ) from None
    except PermissionError as error:
        raise HostError(
            f"{error.filename} is closed to you: the key belongs to whoever first started the server. "
            "Run this with sudo."
        ) from None
    except ValueError:
        raise HostError(f"{layout.endpoint_file} is damaged. Restart the server, which writes it again.") from None


def export_lines(settings: Settings) -> str:
    endpoint, key = endpoint_and_key(settings)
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
