"""Random operations, faults and waits on a few sandboxes, against the model of their states."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_state_machine

from hullbox.domain.sandboxes.lifecycle import OnTimeout
from hullbox.domain.sandboxes.sandbox import Sandbox
from tests.harness.asynchronous import entered
from tests.harness.in_memory import model
from tests.harness.in_memory.clock import virtual_time
from tests.harness.in_memory.installation import installed, new_database
from tests.harness.in_memory.model import DELETED, DRAINED, PAUSED, RUNNING, SUSPENDED

LIFETIME = timedelta(seconds=600)
NEW_TIMEOUT = timedelta(seconds=model.TIMEOUT_SECONDS)
INDEXES = st.integers(0, 2)


@dataclass
class Expected:
    """What the model says of one sandbox."""

    sandbox: Sandbox
    timeout_at: datetime | None
    time_left: timedelta = timedelta()
    """This is what was left of its timeout when its owner paused it."""
    state: str = RUNNING
    has_memory: bool = True

    def become(self, state, now):
        if state in (PAUSED, SUSPENDED) and self.timeout_at:
            self.time_left = self.timeout_at - now
            self.timeout_at = None
        self.state = state

    def apply(self, operation, now):
        """Return the type of the error that the operation has to raise, if any."""
        error, state = model.predict(self.state, operation)
        if error or state == DELETED:
            self.state = state
            return error
        if operation == "wake" and self.timeout_at is None:
            self.timeout_at = now + (self.time_left or LIFETIME)
        elif operation in ("connect", "resume", "set timeout"):
            self.timeout_at = now + NEW_TIMEOUT
        self.become(state, now)
        return None


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        database_content = new_database()
        self.undo = ExitStack()
        self.clock, runner = self.undo.enter_context(virtual_time())
        self.installation = self.undo.enter_context(entered(runner, installed(self.clock, database_content)))
        self.worker = self.installation.worker
        self.run = runner.run
        self.expected = []
        self.run(self.installation.start_engine())

    def teardown(self):
        self.undo.close()

    def choose(self, index):
        """Return one of the three newest sandboxes."""
        return self.expected[-1 - index % len(self.expected)]

    @initialize()
    def create_first(self):
        self.create(OnTimeout.SUSPEND)

    @precondition(lambda self: sum(expected.state != DELETED for expected in self.expected) < 3)
    @rule(on_timeout=st.sampled_from([OnTimeout.DELETE, OnTimeout.SUSPEND]))
    def create(self, on_timeout):
        timeout_at = self.clock.now + LIFETIME
        sandbox = self.run(self.installation.create(lifetime_seconds=LIFETIME.seconds, on_timeout=on_timeout))
        self.worker.vms[sandbox.id].memory = sandbox.id
        self.expected.append(Expected(sandbox, timeout_at))

    @rule(index=INDEXES, operations=st.lists(st.sampled_from(model.OPERATIONS), min_size=1, max_size=3))
    def operate(self, index, operations):
        target = self.choose(index)
        for operation in operations:
            for expected in self.expected if operation == "drain" else [target]:
                error = expected.apply(operation, self.clock.now)
            assert self.run(model.perform(self.installation, target.sandbox, operation)) == error
        self.run(self.clock.settle())

    @rule(seconds=st.sampled_from([1, 400, 700]))
    def wait(self, seconds):
        self.pass_time(seconds)

    @rule(index=INDEXES)
    def kill_vm(self, index):
        expected = self.choose(index)
        if expected.state in (RUNNING, PAUSED):
            self.worker.kill_vm(expected.sandbox.id)
            expected.state = DRAINED if expected.state == RUNNING else SUSPENDED
            expected.has_memory = False
            self.run(self.clock.settle())

    @rule(process=st.sampled_from(["engine", "worker", "gateway"]))
    def crash(self, process):
        if process == "engine":
            self.run(self.installation.crash_engine())
            self.run(self.installation.start_engine())
        else:
            self.run(self.restart(getattr(self.installation, process)))
            self.pass_time(1)

    async def restart(self, process):
        process.restart()

    def pass_time(self, seconds):
        self.run(self.clock.advance(seconds))
        for expected in self.expected:
            if expected.state != DELETED and expected.timeout_at and expected.timeout_at <= self.clock.now:
                is_kept = expected.sandbox.policy.on_timeout == OnTimeout.SUSPEND
                expected.become(SUSPENDED if is_kept else DELETED, expected.timeout_at)

    @invariant()
    def the_engine_agrees_with_the_model(self):
        self.run(self.installation.assert_consistent())
        records = {sandbox.id: sandbox for sandbox in self.run(self.installation.sandboxes())}
        live = {expected.sandbox.id: expected for expected in self.expected if expected.state != DELETED}
        assert records.keys() == live.keys()
        for sandbox_id, expected in live.items():
            record = records[sandbox_id]
            assert (model.state_in(record), record.timeout_at) == (expected.state, expected.timeout_at)
            if vm := self.worker.vms.get(sandbox_id):
                assert vm.memory == (sandbox_id if expected.has_memory else "")


def test_the_engine_follows_the_model():
    # Shrinking would take minutes, and the histories are short already.
    run_state_machine(Histories, settings=settings(max_examples=6, stateful_step_count=20, phases=[Phase.generate]))
