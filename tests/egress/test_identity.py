"""A remote service can verify a sandbox's identity token, and the sandbox cannot read it."""

import base64
import os

import pytest
from e2b import Sandbox

from tests.egress.test_credentials import holds
from tests.harness.identity import last_token, token_options, verified
from tests.harness.sealed.guest import exchange
from tests.harness.sealed.web import Reply


def test_an_identity_token_goes_only_over_tls_to_its_host_and_follows_a_key_rotation(server, new_guest, world):
    guest = new_guest(**token_options("a.test"))
    own = ["X-Own: ${e2b.identity.tokens.main}"]
    guest.http("a.test")
    guest.https("b.test")
    with guest.tls("a.test") as link:
        exchange(link, "a.test", headers=own)
        first = last_token(world)
        assert [request["authorization"] for request in world.requests[:2]] == [[], []]
        assert world.requests[2]["x-own"] == ["${e2b.identity.tokens.main}"]
        server.cli("identity", "rotate-key")
        exchange(link, "a.test")
        second = last_token(world)
        assert first != second
        assert [verified(server, token)["sandbox_id"] for token in (first, second)] == [guest.id] * 2
        assert verified(server, first)["iss"] == server.url

        server.cli("identity", "rotate-key", "--revoke")
        with pytest.raises(KeyError):
            verified(server, second)
        exchange(link, "a.test")
        assert verified(server, last_token(world))["sandbox_id"] == guest.id
    assert [record["credential"] for record in guest.audit(action="inject")] == ["identity:main"] * 3


def test_no_identity_token_is_readable_in_the_guest_even_if_a_server_has_kept_it(server, new_guest, world):
    guest, decoy = new_guest(**token_options("e.test")), os.urandom(12).hex()
    guest.https("e.test")
    earlier = last_token(world)
    server.api("POST /identity/rotate-key")  # The gateway gets a new token, as it does every few minutes.
    kept = earlier.encode()
    world.pages["/kept"] = lambda _: Reply(headers={"x-kept": earlier}, body=[kept[:99], kept[99:], b" end"])
    world.pages["/encoded"] = base64.b64encode(b"Bearer " + kept)
    urls = " ".join(f"https://e.test/{path}" for path in ("echo", "echo/gzip", "echo/split", "kept", "encoded"))
    seen = guest.sh(
        f"(curl -si {urls}; curl -si --http1.1 {urls}; env; echo {decoy}) | tee /dev/shm/replies replies; sync"
    )
    current = last_token(world)
    assert (len(world.requests), seen.count("*" * len(earlier) + " end"), current != earlier) == (11, 2, True)
    assert base64.b64encode(b"Bearer " + kept).decode()[-40:] not in seen

    guest.sandbox.pause()
    saved = list(server.layout.storage.glob(f"suspended/{guest.id}/*"))
    stored = [path for folder in (server.layout.state, server.layout.gateway_state) for path in folder.iterdir()]
    for signature in (token.rpartition(".")[2] for token in (earlier, current)):
        assert signature not in seen + server.log
        assert [path for path in saved + stored if holds(path, signature.encode())] == []
    # The search can find what is there.
    assert {path.name for path in saved if holds(path, decoy.encode())} == {"memory", "disk"}

    Sandbox.connect(guest.id)
    guest.https("e.test")
    assert verified(server, last_token(world))["execution_id"] != verified(server, current)["execution_id"]
