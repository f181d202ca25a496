"""Prepares the credentials with which skopeo logs in to a registry."""

import base64
import json
import re

from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, InvalidError
from hullbox.domain.templates.recipe import RegistryLogin
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import Confinement

_ECR_ACTION = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"


async def write_auth_file(
    settings: Settings, confinement: Confinement, registry: str, login: RegistryLogin | None, env: dict[str, str]
) -> str:
    """Write skopeo's file of credentials, and return the path at which skopeo sees it.

    A user's login for the registry replaces all of the operator's. `env` lets a confined program reach AWS.
    """
    token = await _token_for(confinement, login, env) if login else ""
    auths = {registry: {"auth": token}} if token else _read_operator_auths(settings)
    return confinement.write_file("auth.json", json.dumps({"auths": auths}).encode())


def _read_operator_auths(settings: Settings) -> object:
    if settings.registry_auth_path is None:
        return {}
    try:
        return json.loads(settings.registry_auth_path.read_bytes())["auths"]
    except (OSError, ValueError, LookupError, TypeError):
        raise InvalidError("The server's registry_auth_path is not a Docker config.json with `auths`") from None


async def _token_for(confinement: Confinement, login: RegistryLogin, env: dict[str, str]) -> str:
    """Return `name:password` in base64."""
    if login.kind == "basic":
        return base64.b64encode(f"{login.name}:{login.secret}".encode()).decode()
    return await _fetch_ecr_token(confinement, login, env)


async def _fetch_ecr_token(confinement: Confinement, login: RegistryLogin, env: dict[str, str]) -> str:
    """Exchange an AWS access key for a token of Amazon's registry, ECR."""
    # These values go into a host name and into curl's configuration, so they must have no special characters.
    if not re.fullmatch(r"[a-z0-9-]{1,40} \w{1,128} [\w/+=]{1,256}", f"{login.region} {login.name} {login.secret}"):
        raise InvalidError("The AWS region or access key is malformed")
    domain = "amazonaws.com.cn" if login.region.startswith("cn-") else "amazonaws.com"
    # The secret goes in a file, since anyone on the host can read a command line.
    curl_config = confinement.write_file("ecr.conf", f'user = "{login.name}:{login.secret}"'.encode())
    command = ["curl", "--config", curl_config, "--silent", "--show-error"]
    command += ["--aws-sigv4", f"aws:amz:{login.region}:ecr"]
    command += ["-H", f"X-Amz-Target: {_ECR_ACTION}", "-H", "Content-Type: application/x-amz-json-1.1"]
    command += ["--data", "{}", "--output", "ecr.json", f"https://api.ecr.{login.region}.{domain}/"]
    await confinement.run(*command, env=env)
    try:
        with image.open_untrusted_file(confinement.directory / "ecr.json") as file:
            reply = json.loads(file.read(image.MAX_JSON_BYTES))
        if "message" in reply:
            raise BuildError(f"AWS refuses the access key: {str(reply['message'])[:300]!r}")
        return str(reply["authorizationData"][0]["authorizationToken"])
    except (OSError, ValueError, LookupError, TypeError):
        raise BuildError("AWS gave no token for the access key") from None
