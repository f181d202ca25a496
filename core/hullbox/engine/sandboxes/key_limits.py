"""Keeps a create within the limits of the key that asks for it."""

from hullbox.domain.errors import ForbiddenError
from hullbox.domain.sandboxes.sandbox import SandboxRequest
from hullbox.domain.templates.template import SandboxSource


def check_create(request: SandboxRequest, source: SandboxSource) -> None:
    """Raise ForbiddenError if the new sandbox would show the key something that is outside its scope."""
    scope = request.scope
    if not scope.is_limited:
        return
    if not scope.includes_template(source.template_id):
        raise ForbiddenError(f"This key is limited to some templates, and {request.template[:200]!r} is not among them")
    if request.mounts:
        raise ForbiddenError("A limited key may not mount volumes, since the whole team shares them")
    build = source.tagged.build if source.tagged else None
    # A snapshot holds all that its sandbox held, so it is for whoever took it, or was given it by name.
    if build and build.is_snapshot and scope.template_ids is None and build.key_id != scope.key_id:
        raise ForbiddenError("This key is limited to its own sandboxes, and that is a snapshot of another one")
