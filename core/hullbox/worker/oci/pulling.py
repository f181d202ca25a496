"""Pulls an image. Its only way out is a proxy, `hullbox.gateway.image_pull_proxy`, that checks every address."""

import asyncio
import base64
import json
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from hullbox.config.endpoint import is_ip_address
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, InvalidError
from hullbox.domain.image import ImageReference, parse_registry
from hullbox.domain.recipe import RegistryLogin
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import Confinement, Say

_PROXY_ADDRESS = "127.72.0.1"
_SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
_ECR_TARGET = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"


async def pull(
    settings: Settings, confinement: Confinement, written: ImageReference, login: RegistryLogin | None, say: Say
) -> None:
    """From a mirror if one has it. A login goes only to the registry that the user named."""
    wanted = written.rewritten(settings.image_rewrites)
    async with _proxy(settings, confinement) as (env, refusals):
        if settings.egress_extra_roots_path:
            roots = [path for path in (_SYSTEM_ROOTS, settings.egress_extra_roots_path) if path.exists()]
            bundle = confinement.put("roots.pem", b"\n".join(map(Path.read_bytes, roots)))
            env |= {"SSL_CERT_FILE": bundle, "CURL_CA_BUNDLE": bundle}
        for source in dict.fromkeys([wanted.rewritten(settings.registry_mirrors), wanted]):
            await say(f"Pulling {source}")
            try:
                own = await _password(confinement, login, env) if login and source.registry == written.registry else ""
                options = [f"--authfile={confinement.put('auth.json', _logins(settings, source, own))}"]
                if parse_registry(f"http://{source.registry}") in settings.registry_allow:
                    options.append("--src-tls-verify=false")
                return await image.copy(confinement, f"docker://{source}", *options, env=env, say=_progress(say))
            except BuildError as error:
                message = f"Cannot pull {source}: {_cause(str(error), refusals())}"
                if source == wanted:
                    raise BuildError(message) from None
                await say(message)
    return None


def _progress(say: Say) -> Say:
    async def filtered(line: str) -> None:
        if line.startswith("Copying"):
            await say(line)

    return filtered


def _cause(output: str, refusal: str) -> str:
    # A redirect's query may be a signature.
    cause = re.sub(r"(https?://[^\s?\"]+)\?[^\s\"]*", r"\1", output)
    if re.search(r"dial tcp (127\.|\[::1\])", cause):
        return f"it leads to a loopback address, which the operator can allow with HULLBOX_REGISTRY_ALLOW ({cause})"
    if re.search("unauthorized|authentication required|denied|invalid username", cause):
        return f"the registry has no such image, or refuses the credentials ({cause})"
    # A refusal may have been of a mere try, such as of HTTPS before HTTP.
    return (
        f"the registry has no such image ({cause})" if re.search("(manifest|name) unknown", cause) else refusal or cause
    )


def _logins(settings: Settings, source: ImageReference, own: str) -> bytes:
    """A user's own login replaces the operator's."""
    if own:
        return json.dumps({"auths": {source.registry: {"auth": own}}}).encode()
    try:
        path = settings.registry_auth_path
        return json.dumps({"auths": json.loads(path.read_bytes())["auths"] if path else {}}).encode()
    except (OSError, ValueError, LookupError, TypeError):
        raise InvalidError("The server's registry_auth_path is not a Docker config.json with `auths`") from None


async def _password(confinement: Confinement, login: RegistryLogin, env: dict[str, str]) -> str:
    """`name:password` in base64."""
    if login.kind == "basic":
        return base64.b64encode(f"{login.name}:{login.secret}".encode()).decode()
    if not re.fullmatch(r"[a-z0-9-]{1,40} \w{1,128} [\w/+=]{1,256}", f"{login.region} {login.name} {login.secret}"):
        raise InvalidError("The AWS region or access key is malformed")
    host = f"api.ecr.{login.region}.amazonaws.com{'.cn' * login.region.startswith('cn-')}"
    secret = confinement.put("ecr.conf", f'user = "{login.name}:{login.secret}"'.encode())
    await confinement.run(
        *("curl", "--config", secret, "--silent", "--show-error", "--aws-sigv4", f"aws:amz:{login.region}:ecr"),
        *("-H", f"X-Amz-Target: {_ECR_TARGET}", "-H", "Content-Type: application/x-amz-json-1.1"),
        *("--data", "{}", "--output", "ecr.json", f"https://{host}/"),
        env=env,
    )
    try:
        with image.regular(confinement.folder / "ecr.json") as file:
            reply = json.loads(file.read(image.MAX_JSON_BYTES))
        if "message" in reply:
            raise BuildError(f"AWS refuses the access key: {str(reply['message'])[:300]!r}")
        return str(reply["authorizationData"][0]["authorizationToken"])
    except (OSError, ValueError, LookupError, TypeError):
        raise BuildError("AWS gave no token for the access key") from None


@asynccontextmanager
async def _proxy(
    settings: Settings, confinement: Confinement
) -> AsyncIterator[tuple[dict[str, str], Callable[[], str]]]:
    """Yields the variables that name it, and a function that tells what it has refused since the last call."""
    with ExitStack() as undo:
        # Go uses no proxy for loopback, so each such registry that is allowed gets a listener of its own.
        direct = {
            ("127.0.0.1" if url.hostname == "localhost" else url.hostname or "", url.port or 0): url.netloc
            for url in map(urlsplit, settings.registry_allow)
            if url.hostname == "localhost"
            or (is_ip_address(host := url.hostname or "") and ip_address(host).is_loopback)
        }
        with confinement.namespace.entered():
            listeners = {
                undo.enter_context(socket.create_server(place)): target
                for place, target in {(_PROXY_ADDRESS, 0): "", **direct}.items()
            }
        targets = {listener.fileno(): target for listener, target in listeners.items()}
        refusals = undo.enter_context((confinement.folder / "refusals").open("x+", errors="replace"))
        proxy = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", "-m", "hullbox.gateway.image_pull_proxy"],
            stdin=subprocess.PIPE,
            stdout=refusals,
            pass_fds=list(targets),
            cwd="/",
            start_new_session=True,
        )
        assert proxy.stdin

        def refused() -> str:
            refusals.seek(0)
            first = refusals.readline().strip()
            refusals.seek(0)
            refusals.truncate()
            return first

        try:
            proxy.stdin.write(json.dumps([settings.model_dump(mode="json"), targets]).encode() + b"\n")
            proxy.stdin.flush()
            url = f"http://{_PROXY_ADDRESS}:{next(iter(listeners)).getsockname()[1]}"
            yield {"http_proxy": url, "https_proxy": url}, refused
        finally:
            proxy.kill()
            await asyncio.to_thread(proxy.communicate)
