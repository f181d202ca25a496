"""Checks the HTTP status and the effect of each operation in each state, on real sandboxes, alone and in races.

`tests/unit/engine` has more races, including those with a timeout.
"""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.leftovers import assert_settles
from tests.harness.work import start_counter, visit

REQUESTS = {
    "pause": ("POST", "/v1/sandboxes/{}/pause", None),
    "suspend": ("POST", "/v1/sandboxes/{}/suspend", None),
    "wake": ("POST", "/v1/sandboxes/{}/wake", None),
    "e2b pause": ("POST", "/sandboxes/{}/pause", None),
    "connect": ("POST", "/sandboxes/{}/connect", {"timeout": 1200}),
    "resume": ("POST", "/sandboxes/{}/resume", {"timeout": 1200}),
    "set timeout": ("POST", "/sandboxes/{}/timeout", {"timeout": 1200}),
    "snapshot": ("POST", "/sandboxes/{}/snapshots", {}),
    "kill": ("DELETE", "/sandboxes/{}", None),
}
# For each state, an operation's status and the state after it. "drained" is suspended, but not at its owner's wish.
R, P, S, D, GONE = "running", "paused", "suspended", "drained", "deleted"
# fmt: off
MODEL = {
    #               running       paused        suspended     drained
    "pause":       [(200, P),     (409, P),     (409, S),     (409, D)],
    "suspend":     [(200, S),     (200, S),     (409, S),     (200, S)],
    "wake":        [(409, R),     (200, R),     (200, R),     (200, R)],
    "e2b pause":   [(204, S),     (204, S),     (409, S),     (204, S)],
    "connect":     [(200, R),     (201, R),     (201, R),     (200, R)],
    "resume":      [(409, R),     (201, R),     (201, R),     (409, D)],
    "set timeout": [(204, R),     (404, P),     (404, S),     (204, D)],
    "snapshot":    [(201, R),     (404, P),     (404, S),     (201, R)],
    "kill":        [(204, GONE),  (204, GONE),  (204, GONE),  (204, GONE)],
    "visit":       [(200, R),     (502, P),     (502, S),     (200, R)],
    "drain":       [(200, D),     (200, S),     (200, S),     (200, D)],
}
# fmt: on


def predict(state, operation):
    if state == GONE:
        return {"visit": 502, "drain": 200}.get(operation, 404), GONE
    return MODEL[operation][[R, P, S, D].index(state)]


def perform(server, sandbox_id, operation):
    if operation == "visit":
        return visit(server, sandbox_id)
    method, path, body = ("POST", "/v1/drain", None) if operation == "drain" else REQUESTS[operation]
    return server.request(method, path.format(sandbox_id), json=body)


def assert_is(server, sandbox_id, state):
    seen_by_e2b = server.request("GET", f"/sandboxes/{sandbox_id}").json().get("state")
    expected = {R: (R, "running"), P: (P, "paused"), S: (S, "paused"), D: (S, "running"), GONE: (GONE, None)}
    assert (server.state(sandbox_id), seen_by_e2b) == expected[state]


def test_random_operations_follow_the_table(server):
    """It goes on until every cell of the table has been tried."""
    chance, state = random.Random(4), GONE
    untried = {(state, operation) for state in (R, P, S, D, GONE) for operation in MODEL}
    sandbox_id = None
    while untried:
        here = sorted(operation for from_state, operation in untried if from_state == state)
        if state == GONE and not (here and sandbox_id):
            sandbox = server.create()
            sandbox_id, word, visits, state = sandbox.sandbox_id, start_counter(sandbox), 0, R
            continue
        operation = chance.choice(here or ["pause", "suspend", "wake", "drain", "visit"])
        untried.discard((state, operation))
        reply, (status, after) = perform(server, sandbox_id, operation), predict(state, operation)
        assert reply.status_code == status, (state, operation, reply.text)
        if operation == "visit" and status == 200:
            assert reply.text == f"{word} {(visits := visits + 1)}"
        assert_is(server, sandbox_id, state := after)
    assert_settles(server)


def outcomes(state, unexplained):
    """The states that some order of these operations, with these statuses, can lead to."""
    if not unexplained:
        return {state}
    ends = set()
    for index, (operation, status) in enumerate(unexplained):
        if (predicted := predict(state, operation))[0] == status:
            ends |= outcomes(predicted[1], unexplained[:index] + unexplained[index + 1 :])
    return ends


@pytest.mark.parametrize("seed", range(2))
def test_racing_operations_have_the_outcome_of_some_order(server, seed):
    sandbox, chance = server.create(), random.Random(seed)
    word = start_counter(sandbox)
    operations = ["e2b pause", "connect", *chance.choices(["pause", "suspend", "wake", "connect", "e2b pause"], k=4)]
    operations += ["kill"] * (seed % 2)
    chance.shuffle(operations)
    with ThreadPoolExecutor(len(operations)) as pool:
        statuses = list(pool.map(lambda name: perform(server, sandbox.sandbox_id, name).status_code, operations))
    state = server.state(sandbox.sandbox_id)
    assert state in outcomes(R, list(zip(operations, statuses, strict=True))), (operations, statuses)
    assert_settles(server)
    if state != GONE:
        sandbox.connect()
        assert visit(server, sandbox.sandbox_id).text == f"{word} 1"
