"""States what each operation does to a sandbox in each state, for tests to compare the engine with."""

from hullbox.domain.errors import (
    HullboxError,
    NotFoundError,
    SandboxNotFoundError,
    SandboxPausedError,
    SandboxStoppedError,
    WrongStateError,
)

RUNNING = "running"
PAUSED = "paused"
SUSPENDED = "suspended"
DRAINED = "drained"
"""The sandbox is suspended, but not because its owner asked. To its owner it is running."""
DELETED = "deleted"
LIVE_STATES = (RUNNING, PAUSED, SUSPENDED, DRAINED)

# Each entry is the state afterwards, or the error with which the operation is refused and changes nothing.
# fmt: off
_OUTCOMES = {
    #               running          paused                suspended             drained
    "pause":       (PAUSED,          WrongStateError,      WrongStateError,      WrongStateError),
    "suspend":     (SUSPENDED,       SUSPENDED,            WrongStateError,      SUSPENDED),
    "wake":        (WrongStateError, RUNNING,              RUNNING,              RUNNING),
    "connect":     (RUNNING,         RUNNING,              RUNNING,              RUNNING),
    "resume":      (WrongStateError, RUNNING,              RUNNING,              WrongStateError),
    "set timeout": (RUNNING,         NotFoundError,        NotFoundError,        DRAINED),
    "snapshot":    (RUNNING,         SandboxPausedError,   SandboxPausedError,   RUNNING),
    "use":         (RUNNING,         SandboxStoppedError,  SandboxStoppedError,  RUNNING),
    "drain":       (DRAINED,         SUSPENDED,            SUSPENDED,            DRAINED),
    "kill":        (DELETED,         DELETED,              DELETED,              DELETED),
}
# fmt: on
OPERATIONS = tuple(_OUTCOMES)
TIMEOUT_SECONDS = 1200
"""The operations that set a timeout set this one."""


def predict(state, operation):
    """Return the type of the operation's error, or None if it succeeds, and the state afterwards."""
    if state == DELETED:
        return (None if operation == "drain" else SandboxNotFoundError), DELETED
    outcome = _OUTCOMES[operation][LIVE_STATES.index(state)]
    return (None, outcome) if isinstance(outcome, str) else (outcome, state)


async def perform(installation, sandbox, operation):
    """Return the type of the operation's error, or None if it succeeds."""
    operations = {
        "pause": lambda: installation.pause(sandbox),
        "suspend": lambda: installation.suspend(sandbox),
        "wake": lambda: installation.wake(sandbox),
        "connect": lambda: installation.connect(sandbox, TIMEOUT_SECONDS),
        "resume": lambda: installation.connect(sandbox, TIMEOUT_SECONDS, only_paused=True),
        "set timeout": lambda: installation.set_timeout(sandbox, TIMEOUT_SECONDS),
        "snapshot": lambda: installation.snapshot(sandbox),
        "use": lambda: installation.use(sandbox),
        "drain": installation.drain,
        "kill": lambda: installation.kill(sandbox),
    }
    try:
        await operations[operation]()
    except HullboxError as error:
        return type(error)
    return None


async def state_of(installation, sandbox):
    """Return the sandbox's state in this model, after checking that its record and the worker agree."""
    state = await installation.state(sandbox)
    assert installation.worker.state_of(sandbox.id) == state
    return DELETED if state == DELETED else state_in(await installation.get(sandbox))


def state_in(record):
    return DRAINED if record.state == SUSPENDED and not record.owner_pause else str(record.state)


async def bring_to(installation, sandbox, state):
    """Take a running sandbox to that state."""
    steps = {PAUSED: "pause", SUSPENDED: "suspend", DRAINED: "drain", DELETED: "kill"}
    if state != RUNNING:
        assert await perform(installation, sandbox, steps[state]) is None
