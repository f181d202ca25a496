"""A running server takes up a renewed certificate that only root can read."""

import pytest

from tests.harness.tls import Pair, TlsClient, install_as_kubernetes, shown_at
from tests.harness.waiting import wait_until


@pytest.mark.manual
def test_a_renewal_reaches_new_connections_and_a_restarted_front_end(own_server, tmp_path):
    first, second, third = Pair.new(), Pair.new(), Pair.new()
    install_as_kubernetes(tmp_path, first)
    own_server.start(tls_cert_path=tmp_path / "tls.crt", tls_key_path=tmp_path / "tls.key", pool_size=0)
    address, front_end = ("localhost", own_server.port), own_server.child("front")
    assert front_end.uids().effective != 0

    with TlsClient(address) as earlier:
        assert (earlier.certificate, earlier.status_of("/health")) == (first.der, 200)
        install_as_kubernetes(tmp_path, second)
        wait_until(lambda: earlier.status_of("/health") == 200 and shown_at(address) == second.der, "it is renewed")
        assert earlier.status_of("/health") == 200

    install_as_kubernetes(tmp_path, Pair(second.key, third.chain))
    wait_until(lambda: "The key belongs to another certificate" in own_server.log, "the mismatch is logged")
    assert own_server.child("front") == front_end
    front_end.kill()
    wait_until(lambda: own_server.child("front") not in (None, front_end) and own_server.is_healthy(), "it is back")
    assert shown_at(address) == second.der

    install_as_kubernetes(tmp_path, third)
    wait_until(lambda: shown_at(address) == third.der, "the new front end follows too")
    assert own_server.log.count("keeps its present TLS certificate") == 1
    assert "Traceback" not in own_server.log
