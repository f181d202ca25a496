"""Defines the failures that a user or an operator can act on. Each message names the cause and is safe to show.

Code raises the class that says what went wrong, and the front end maps that class to an HTTP status.
"""


class HullboxError(Exception):
    """Every expected failure derives from this class. Any other exception is a bug."""


class HostError(HullboxError):
    """The host or the settings need the operator's attention. The message gives the fix."""


class InvalidError(HullboxError):
    """The request is malformed or asks for something impossible."""


class TooLargeError(InvalidError):
    """An input is over its stated limit."""


class TooManyBuildsError(InvalidError):
    """The team has as many unfinished builds as it may have."""


class TooManyCredentialsError(InvalidError):
    """The team, the sandbox or the installation has as many credentials as it may have."""


class KeyReusedError(InvalidError):
    """An idempotency key came again with a different request."""


class UnauthenticatedError(HullboxError):
    """A key or token is missing or wrong."""


class ForbiddenError(HullboxError):
    """The caller may not do this."""


class NotFoundError(HullboxError):
    """The thing does not exist, or it belongs to another team."""


class SandboxNotFoundError(NotFoundError):
    """The sandbox does not exist, has been deleted, or belongs to another team."""

    def __init__(self, sandbox_id: str) -> None:
        super().__init__(f"Sandbox {sandbox_id!r} was not found")
        self.sandbox_id = sandbox_id


class SandboxStoppedError(SandboxNotFoundError):
    """The sandbox's owner paused or suspended it during a request. To E2B's clients it is then as if it were gone."""

    def __str__(self) -> str:
        return f"Sandbox {self.sandbox_id!r} has been paused or suspended. Wake it first."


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


class WrongStateError(ConflictError):
    """The sandbox is in a state from which the requested change cannot be made."""


class UnknownOutcomeError(ConflictError):
    """The first request with an idempotency key was interrupted, and may or may not have taken effect."""


class UnusableSnapshotError(ConflictError):
    """A snapshot is damaged, or cannot be restored on this host. It is left as it is."""


class NoCapacityError(HullboxError):
    """There is no room for another sandbox now."""


class NoRoomForVmError(NoCapacityError):
    """No worker can start another VM now. One may be able to when other sandboxes have ended."""


class QuotaError(NoCapacityError):
    """The request would take the team over the quota that `quota_name` names."""

    def __init__(self, quota_name: str, message: str) -> None:
        super().__init__(message)
        self.quota_name = quota_name


class NoSpaceError(HullboxError):
    """The disk is full, or a limit on stored bytes has been reached."""


class BuildError(HullboxError):
    """A part of a template's build failed."""


class UnavailableError(HullboxError):
    """A part of the server is down, and the request may be repeated."""


class NoAnswerError(UnavailableError):
    """A call to a worker got no answer, so the change that it asked for may or may not have been made."""


class BusyError(UnavailableError):
    """Another replica holds the lock for that work."""


class VmError(HullboxError):
    """A VM failed to boot, to be saved or to be restored."""
