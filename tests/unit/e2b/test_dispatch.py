from contextlib import suppress
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.e2b.dispatch import ToEnvd, ToPort, ToRest, dispatch
from hullbox.e2b.rest.listing import parse_metadata

ROUTED = {"e2b-sandbox-id": "iabc", "e2b-sandbox-port": "49983"}
DOMAIN = "example.com:4855"
ID = "i" + "0" * 20


@pytest.mark.parametrize(
    ("path", "headers", "target"),
    [
        ("/sandboxes", {"host": "8000-iabc.example.com:4855"}, ToPort("iabc", 8000)),
        ("/sandboxes", {"host": f"8000-{ID}.another.test"}, ToPort(ID, 8000)),
        ("/sandboxes", {"host": "01-prod.another.test"}, ToRest()),
        ("/sandboxes", {"host": "99999-prod.example.com.another.test:443"}, ToRest()),
        ("/files", {"host": "01-prod.another.test", **ROUTED}, ToEnvd("iabc")),
        ("/", {"host": "8000-IABC.example.com", **ROUTED}, ToPort("iabc", 8000)),
        ("/health", {"host": "49983-iabc.example.com"}, ToEnvd("iabc")),
        ("/files", ROUTED | {"e2b-sandbox-port": "49999"}, ToPort("iabc", 49999)),
        ("/process.Process/Start", ROUTED, ToEnvd("iabc")),
        ("/filesystem.Filesystem/Stat", {"x-access-token": "t"}, ToEnvd(None)),
        ("/files", {}, ToEnvd(None)),
        ("/health", ROUTED, ToEnvd("iabc")),
        ("/health", {"x-access-token": "t"}, ToEnvd(None)),
        ("/health", {}, ToRest()),
        ("/sandboxes/iabc/connect", ROUTED, ToRest()),
    ],
)
def test_the_order_of_dispatch(path, headers, target):
    assert dispatch(path, headers, DOMAIN) == target


@given(st.text(), st.dictionaries(st.sampled_from(["host", *ROUTED]), st.text() | st.from_regex(r"\d+(-i\w*\.)?")))
def test_any_request_has_a_valid_target_or_is_refused(path, headers):
    with suppress(InvalidError):
        target = dispatch(path, headers, DOMAIN)
        assert not isinstance(target, ToPort) or 0 < target.port < 65536


@given(st.dictionaries(st.text(), st.text()))
def test_metadata_filters_decode_what_the_sdk_encodes(metadata):
    assert parse_metadata(urlencode({quote(key): quote(value) for key, value in metadata.items()})) == metadata
