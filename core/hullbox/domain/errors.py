"""Failures that a user can act on. Each message is safe to show and names the cause."""


class HullboxError(Exception):
    """The base of every expected failure. Anything else that is raised is a bug."""


class HostError(HullboxError):
    """The host or the settings need the operator's attention. The message gives the fix."""


class InvalidError(HullboxError):
    """The request is malformed or asks for something impossible."""


class TooLargeError(InvalidError):
    """An input is over its stated limit."""


class TooManyBuildsError(InvalidError):
    """The team has as many unfinished builds as it may have."""


class KeyReusedError(InvalidError):
    """An idempotency key came again with a different request."""


class UnauthenticatedError(HullboxError):
    """A key or token is missing or wrong."""


class ForbiddenError(HullboxError):
    """The caller may not do this."""


class NotFoundError(HullboxError):
    """No such thing, or it belongs to another team."""


class SandboxNotFoundError(NotFoundError):
    def __init__(self, sandbox_id: str) -> None:
        super().__init__(f"Sandbox {sandbox_id!r} was not found")
        self.sandbox_id = sandbox_id


class TagNotFoundError(NotFoundError):
    """The template exists, but has no usable build with that tag or id."""

    def __init__(self, name: str, tag: str, reason: str) -> None:
        super().__init__(f"Template '{name}:{tag}' was not found: {reason}")
        self.name = name
        self.tag = tag


class ConflictError(HullboxError):
    """The request does not fit the current state."""


class SandboxPausedError(ConflictError):
    """The sandbox's owner has paused or suspended it, and the request needs it running."""


class UnusableSnapshotError(ConflictError):
    """Saved state is damaged, or does not fit this host. It is left as it is."""


class NoCapacityError(HullboxError):
    """There is no room for another sandbox now."""


class NoRoomForVmError(NoCapacityError):
    """No worker can start another VM now. One may be able to when other sandboxes have ended."""


class QuotaError(NoCapacityError):
    """The team has all that it may have."""

    def __init__(self, quota_name: str, message: str) -> None:
        super().__init__(message)
        self.quota_name = quota_name


class NoSpaceError(HullboxError):
    """A quota is used up, or the disk is."""


class BuildError(HullboxError):
    """A part of a template's build failed."""


class UnavailableError(HullboxError):
    """A part of the server is down, and the request may be repeated."""


class BusyError(UnavailableError):
    """Another replica is doing that work."""


class VmError(HullboxError):
    """A VM did not boot, save or restore."""
