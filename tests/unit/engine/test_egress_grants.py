"""Checks how credentials and header rules are validated, and combined into a sandbox's grant for the gateway."""

from datetime import UTC, datetime
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.credential import Binding, Credential, CredentialTerms, HeaderFormat, RateLimit, Scope
from hullbox.domain.network.egress import Injection, NetworkPolicy
from hullbox.engine.egress.grants import check_references, grant_for, require_narrower
from hullbox.engine.egress.validation import check_value, checked_terms, credential_name, header_rules
from hullbox.gateway.policy.http_requests import Request, choose_injections
from hullbox.gateway.policy.rules import CompiledPolicy, OperatorRules

INSTALLATION = Scope.INSTALLATION
TEAM = Scope.TEAM
SANDBOX = Scope.SANDBOX
WIDE = Binding(("*.a.test",), ("GET", "POST"), ("/v1",))
A = Binding(("a.test",))
KEY = "${credentials.key}"


def credential(scope, value=None, binding=None, form=None, limit=None, name="key"):
    now, encrypted = datetime.now(UTC), value and value.encode()
    return Credential(
        f"{scope}-{name}", scope, None, None, name, 1, encrypted, CredentialTerms(binding, form, limit), {}, now, now
    )


def decrypt(found):
    return None if found.encrypted_value == b"lost" else found.encrypted_value.decode()


def grant(*credentials, headers=None):
    return grant_for("team", NetworkPolicy(headers=headers or {}), credentials, decrypt)


def error_of(function, *arguments):
    with pytest.raises(InvalidError) as caught:
        function(*arguments)
    return str(caught.value)


def test_the_narrowest_value_wins_under_every_scopes_bindings_and_limits():
    near, limit = Binding(("x.a.test",)), RateLimit(1, 1)
    (found,) = grant(
        credential(SANDBOX, None, near, limit=limit),
        credential(INSTALLATION, "far", WIDE, HeaderFormat("custom", "X-Key", template="k={value}"), limit),
        credential(TEAM, "near"),
    ).credentials
    (secret,) = found.secrets
    assert (found.header, found.value, secret.scope, secret.bindings) == ("X-Key", "k=near", TEAM, (WIDE, near))
    assert secret.limits == {"installation-key": limit, "sandbox-key": limit}


def test_a_value_that_cannot_be_opened_does_not_fall_back_to_a_wider_one():
    assert grant(credential(INSTALLATION, "far", A), credential(TEAM, "lost")).credentials == ()


def test_credentials_come_narrowest_first_in_their_formats():
    basic = credential(SANDBOX, "near", A, HeaderFormat("basic", username="git"), name="other")
    found = grant(credential(TEAM, "far", A), basic, credential(TEAM, "unbound", name="third")).credentials
    assert [injection.value for injection in found] == ["Basic Z2l0Om5lYXI=", "Bearer far"]


@pytest.mark.parametrize(
    ("binding", "beyond"),
    [
        *[(Binding((host,)), host) for host in ("b.test", "a.test", "*.test", "x.a.test:8443")],
        (Binding(("x.a.test",), ("DELETE",)), "DELETE"),
        (Binding(("x.a.test",), (), ("/v10",)), "/v10"),
        (Binding(("x.a.test",), websocket=True), "WebSockets"),
    ],
)
def test_a_narrower_scope_can_only_narrow(binding, beyond):
    wider = [credential(INSTALLATION, "far", WIDE), credential(TEAM)]
    require_narrower(CredentialTerms(Binding(("*.x.a.test",), ("GET",), ("/v1/chat",))), wider)
    assert error_of(require_narrower, CredentialTerms(binding), wider) == (
        f"The installation's credential key is not bound to {beyond}, and a narrower scope can only narrow that"
    )


def test_a_narrower_scope_cannot_move_the_header():
    error = error_of(
        require_narrower, CredentialTerms(A, HeaderFormat(header="User-Agent")), [credential(TEAM, "far", A)]
    )
    assert error == "A wider scope has a credential of this name, and its header and format cannot be changed"


hosts = st.sampled_from(["a.test", "x.a.test", "*.a.test", "*.test", "x.a.test:8443"])
methods, paths = st.sampled_from([(), ("GET",), ("DELETE",)]), st.sampled_from([(), ("/",), ("/v1/x",), ("/admin",)])
bindings = st.none() | st.builds(Binding, st.tuples(hosts, hosts), methods, paths)
forms = st.sampled_from([None, HeaderFormat("custom", "X-Echo"), HeaderFormat("custom", template="{value}" + KEY)])
texts = st.sampled_from([KEY, f"Bearer {KEY}", f"Bearer {KEY} ", "${credentials.own}" + KEY, "${credentials.own}"])
rules = st.dictionaries(hosts, st.dictionaries(st.sampled_from(["Authorization", "X-Echo"]), texts), max_size=2)


@given(bindings, forms, bindings, forms, rules)
def test_no_narrower_terms_or_rules_take_a_credential_beyond_its_binding(team, team_form, box, box_form, headers):
    # They are not checked first, since a wider scope can change after the narrower ones were written.
    granted = grant(
        credential(INSTALLATION, "canary", WIDE),
        credential(TEAM, None, team, team_form),
        credential(SANDBOX, None, box, box_form),
        credential(TEAM, KEY, box, box_form, name="own"),
        headers=headers,
    )
    judge = CompiledPolicy(OperatorRules(), granted)
    places = product(["a.test", "x.a.test", "b.test"], [80, 443, 8443], [b"GET", b"DELETE"], [b"/v1/x", b"/admin"])
    for name, port, method, path in places:
        usable = [injection for injection in judge.injections(name, port) if not injection.missing]
        for found in choose_injections(Request(method, path, b"", []), name, port, usable):
            if "canary" in found.value:
                assert (name, port, method, path) == ("x.a.test", 443, b"GET", b"/v1/x")
                assert (found.header, found.value) == ("Authorization", "Bearer canary")


def test_references_are_filled_in_once():
    credentials = credential(TEAM, "one"), credential(TEAM, KEY + "\\1", name="other")
    (found,) = grant(*credentials, headers={"a.test": {"X": KEY + ":${credentials.other}:" + KEY}}).rules["a.test"]
    assert (found.value, [secret.name for secret in found.secrets]) == (f"one:{KEY}\\1:one", ["key", "other"])


@pytest.mark.parametrize(
    ("host", "header", "text", "problem"),
    [
        ("a.test", "X", "${credentials.gone}", "refers to the secret 'gone', which does not exist"),
        ("b.test", "Authorization", f"Bearer {KEY}", "refers to key, which is not bound to that host"),
        ("a.test", "X", f"Bearer {KEY}", "refers to key, which is bound to another header or format"),
        ("a.test", "Authorization", KEY, "refers to key, which is bound to another header or format"),
        ("a.test", "X", "${credentials.long}" * 3, "would have over 32768 characters with its secrets filled in"),
    ],
)
def test_a_bad_reference_is_refused_and_grants_nothing(host, header, text, problem):
    credentials = credential(TEAM, "canary", A), credential(TEAM, "x" * 16384, name="long")
    policy = NetworkPolicy(headers={host: {header: text}})
    assert error_of(check_references, policy, credentials, decrypt) == f"The rule for {header} at {host} {problem}"
    (found,) = grant(*credentials, headers=policy.headers).rules[host]
    assert found.missing
    assert found == Injection(header, "", missing=found.missing)


def test_rules_terms_and_names_are_normalised():
    assert header_rules({" A.test. ": {"X-Key": " v\t"}}, "rules") == {"a.test": {"X-Key": "v"}}
    written = Binding(("A.test.", "a.test"), (" get",), ("/v1/*",))
    assert checked_terms(CredentialTerms(written)) == CredentialTerms(Binding(("a.test",), ("GET",), ("/v1/",)))
    assert credential_name(" API_Key ") == "api_key"


@pytest.mark.parametrize(
    ("written", "error"),
    [
        ({"*:443": {}}, "rules: '*' would send it to every host. Name one, or use *.example.com"),
        ({"a.test": {}, "A.test": {}}, "rules['A.test'] names the same host as an earlier entry"),
        ({"a.test": {"x": "1", "X": "2"}}, "rules['a.test'] may set at most 50 headers, each once"),
        *[
            ({"a.test": {name: "x"}}, f"rules['a.test']: {name!r} is not a header that can be set")
            for name in ("Host", "Connection", "Transfer_Encoding", "X\n", "")
        ],
    ],
)
def test_a_bad_header_rule_is_named(written, error):
    assert error_of(header_rules, written, "rules") == error


@pytest.mark.parametrize("value", ["a\r\nb", "a\n", "a\0", " a", "a ", "a\ud800"], ids=ascii)
def test_a_value_that_cannot_go_in_a_header_is_refused_unquoted(value):
    assert error_of(check_value, value, "It") == (
        "It cannot go in a header: it has a line break or control character, or a space at one end"
    )


@pytest.mark.parametrize(
    ("terms", "error"),
    [
        (CredentialTerms(Binding(("a.test:80",))), "hosts: a credential is never sent to port 80, which has no TLS"),
        (CredentialTerms(Binding(("192.0.2.7",))), "hosts[0]: '192.0.2.7' must be a host name"),
        (CredentialTerms(Binding((), ("GET",))), "methods, paths and websocket need hosts"),
        (CredentialTerms(None, HeaderFormat()), "A header format needs hosts"),
        (CredentialTerms(A, HeaderFormat("custom", template="{value}{value}")), "template must hold {value} once"),
        (CredentialTerms(rate_limit=RateLimit(1, 0)), "rate_limit needs 0 or more requests, in 1 to 2678400 seconds"),
        *[
            (
                CredentialTerms(A, HeaderFormat("basic", username=username)),
                "username may have up to 256 characters, and no colon or control character",
            )
            for username in ("a:b", "\ud800")
        ],
    ],
)
def test_bad_terms_are_refused(terms, error):
    assert error_of(checked_terms, terms) == error
