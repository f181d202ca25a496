"""Checks what a VM's network namespace holds, with the host's own tools. These tests need root, but no VM."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from unittest import mock

import pytest

from hullbox.domain.errors import HostError
from hullbox.guest import protocol
from hullbox.host import programs
from hullbox.server.process import raise_open_file_limit
from hullbox.worker.vm import network


def output_in_new_namespace(*command):
    with closing(network.Namespace.create()) as namespace, namespace.entered():
        return programs.run(*command)


def test_the_tap_has_its_addresses_and_knows_the_guests():
    links = {link["ifname"]: link for link in json.loads(output_in_new_namespace("ip", "-json", "address"))}
    loopback, tap = links["lo"], links[network.TAP_NAME]
    assert ("UP" in loopback["flags"], "UP" in tap["flags"], tap["address"]) == (True, True, network.TAP_MAC)
    addresses = [(address["local"], address["prefixlen"]) for address in tap["addr_info"]]
    assert addresses == [(protocol.HOST_ADDRESS, protocol.PREFIX_LENGTH)]
    (guest,) = json.loads(output_in_new_namespace("ip", "-json", "neighbour"))
    assert (guest["dst"], guest["lladdr"], guest["state"]) == (protocol.GUEST_ADDRESS, network.GUEST_MAC, ["PERMANENT"])


def test_a_process_with_many_open_files_makes_namespaces_with_their_rules():
    raise_open_file_limit()
    with ExitStack() as files, ThreadPoolExecutor(4) as threads:
        for _ in range(1100):
            files.enter_context(open(os.devnull))
        (rules,) = set(threads.map(output_in_new_namespace, ["nft"] * 8, ["list ruleset"] * 8))
    assert "policy drop" in rules


def test_rules_that_are_refused_fail_the_namespace_with_the_cause():
    with (
        mock.patch.object(network, "_RULESET", "add chain ip absent divert"),
        pytest.raises(HostError, match="No such file or directory"),
    ):
        network.Namespace.create()
