"""Pulls an image from its registry or a mirror, with skopeo in a confinement."""

import re
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError
from hullbox.domain.templates.image import ImageReference, parse_registry
from hullbox.domain.templates.recipe import RegistryLogin
from hullbox.worker.oci import image
from hullbox.worker.oci.confinement import Confinement, LineHandler
from hullbox.worker.oci.pull_proxy import run_pull_proxy
from hullbox.worker.oci.registry_logins import write_auth_file

_SYSTEM_CA_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")


async def pull(
    settings: Settings,
    confinement: Confinement,
    reference: ImageReference,
    login: RegistryLogin | None,
    on_progress: LineHandler,
) -> None:
    """Pull an image into the confinement's `image.DIRECTORY`, from a mirror if one has it.

    The login goes only to the registry that the user named, and never to a mirror or a rewritten address.
    """

    async def report_copying(line: str) -> None:
        if line.startswith("Copying"):
            await on_progress(line)

    origin = reference.rewritten(settings.image_rewrites)
    mirror = origin.rewritten(settings.registry_mirrors)
    sources = [origin] if mirror == origin else [mirror, origin]

    async with run_pull_proxy(settings, confinement) as proxy:
        env = proxy.env | _write_ca_bundle(settings, confinement)
        for source in sources:
            await on_progress(f"Pulling {source}")
            source_login = login if source.registry == reference.registry else None
            try:
                auth_file = await write_auth_file(settings, confinement, source.registry, source_login, env)
                options = [f"--authfile={auth_file}"]
                if parse_registry(f"http://{source.registry}") in settings.registry_allow:
                    options.append("--src-tls-verify=false")
                await image.copy_with_skopeo(
                    confinement, f"docker://{source}", *options, env=env, on_line=report_copying
                )
                return
            except BuildError as error:
                message = f"Cannot pull {source}: {_explain_failure(str(error), proxy.take_first_refusal())}"
                if source == origin:
                    raise BuildError(message) from None
                await on_progress(message)


def _write_ca_bundle(settings: Settings, confinement: Confinement) -> dict[str, str]:
    """Add the operator's certificate authorities to the system's, and return the variables that name the result."""
    if not settings.egress_extra_roots_path:
        return {}
    bundles = [path.read_bytes() for path in (_SYSTEM_CA_BUNDLE, settings.egress_extra_roots_path) if path.exists()]
    bundle_path = confinement.write_file("roots.pem", b"\n".join(bundles))
    return {"SSL_CERT_FILE": bundle_path, "CURL_CA_BUNDLE": bundle_path}


def _explain_failure(output: str, proxy_refusal: str) -> str:
    """Choose the most useful cause from the failed program's output and what the proxy has refused."""
    # The query is cut from every URL, since a redirect's query may be a signature.
    cause = re.sub(r"(https?://[^\s?\"]+)\?[^\s\"]*", r"\1", output)
    if re.search(r"dial tcp (127\.|\[::1\])", cause):
        return f"it leads to a loopback address, which the operator can allow with HULLBOX_REGISTRY_ALLOW ({cause})"
    if re.search("unauthorized|authentication required|denied|invalid username", cause):
        return f"the registry has no such image, or refuses the credentials ({cause})"
    if re.search("(manifest|name) unknown", cause):
        return f"the registry has no such image ({cause})"
    # The refusal comes last, since it may have been of a mere try, such as of HTTPS before HTTP.
    return proxy_refusal or cause
