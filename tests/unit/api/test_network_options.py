"""E2B's options for identity tokens, egress proxies, DNS servers and randomized placeholders reach the gateway."""

import re
from dataclasses import replace

import jwt
import pytest

from hullbox.domain.network.egress import EgressProxy, Grant, NetworkPolicy, ProxyTls
from hullbox.engine.identity import service, tokens
from hullbox.host import certificates
from tests.harness.in_memory.installation import MOMENT_SECONDS, TEAM

pytestmark = pytest.mark.settings(pool_size=0)

AUDIENCE = "sts.example.test"
IAM = {"tokens": {"Aws": {"audience": AUDIENCE, "tokenType": "JWT-SVID"}}}
PASSWORD = "canary-password"
PROXY = {"address": "proxy.test:1080", "username": "me", "password": PASSWORD}
AUTHORITY = certificates.new_authority(None)


def rule(value):
    return {"rules": {"api.test": [{"transform": {"headers": {"Authorization": value}}}]}}


TOKEN_RULE = rule("Bearer ${e2b.identity.tokens.Aws}")


@pytest.fixture
def create(admin, clock):
    async def create(headers=None, **fields):
        body = {"templateID": "base", "timeout": 86400} | fields
        reply = await admin.expect(201, "POST /sandboxes", json=body, headers=headers)
        await clock.advance(MOMENT_SECONDS)
        return reply["sandboxID"]

    return create


def injection_of(gateway, sandbox_id):
    (injection,) = gateway.grant_of(sandbox_id).rules["api.test"]
    return injection


def token_of(gateway, sandbox_id):
    return injection_of(gateway, sandbox_id).value.removeprefix("Bearer ")


async def published_keys(client):
    configuration = await client.expect(200, "GET /.well-known/openid-configuration")
    path = configuration["jwks_uri"].removeprefix(configuration["issuer"])
    return configuration, jwt.PyJWKSet.from_dict(await client.expect(200, f"GET {path}"))


async def verified(client, token):
    """Verify a token as a remote service would, with PyJWT and only what the server publishes."""
    configuration, keys = await published_keys(client)
    key = keys[jwt.get_unverified_header(token)["kid"]]
    algorithms = configuration["id_token_signing_alg_values_supported"]
    return jwt.decode(token, key, algorithms, audience=AUDIENCE, issuer=configuration["issuer"])


def stored_bytes(installation):
    return b"".join(path.read_bytes() for path in installation.layout.state.iterdir())


async def test_a_token_names_its_sandbox_and_execution_and_survives_updates_and_forks(
    admin, anonymous, create, gateway
):
    sandbox_id = await create(iam=IAM, network=TOKEN_RULE)
    token = token_of(gateway, sandbox_id)
    claims = await verified(anonymous, token)
    assert claims == {
        "iss": "http://localhost:4855",
        "sub": f"spiffe://localhost/{TEAM}/{sandbox_id}/{claims['execution_id']}",
        "aud": [AUDIENCE],
        "iat": claims["iat"],
        "nbf": claims["iat"],
        "exp": claims["iat"] + 900,
        "project_id": TEAM,
        "sandbox_id": sandbox_id,
        "execution_id": claims["execution_id"],
        "template_id": "base",
    }
    assert token.startswith(injection_of(gateway, sandbox_id).secrets[0].token_prefix or "no prefix")
    assert (await admin.expect(200, f"GET /sandboxes/{sandbox_id}"))["network"]["rules"] == TOKEN_RULE["rules"]

    await admin.expect(204, f"PUT /sandboxes/{sandbox_id}/network", json={})
    assert gateway.grant_of(sandbox_id).rules == {}
    await admin.expect(204, f"PUT /sandboxes/{sandbox_id}/network", json=TOKEN_RULE)
    assert (await verified(anonymous, token_of(gateway, sandbox_id)))["sub"] == claims["sub"]

    await admin.expect(204, f"POST /sandboxes/{sandbox_id}/pause")
    await admin.expect(201, f"POST /sandboxes/{sandbox_id}/connect", json={"timeout": 600})
    resumed = await verified(anonymous, token_of(gateway, sandbox_id))
    assert resumed["execution_id"] != claims["execution_id"]
    await admin.expect(204, f"PUT /sandboxes/{sandbox_id}/network", json=TOKEN_RULE)
    assert (await verified(anonymous, token_of(gateway, sandbox_id)))["sub"] == resumed["sub"]

    (fork,) = await admin.expect(201, f"POST /sandboxes/{sandbox_id}/fork")
    fork_id = fork["sandbox"]["sandboxID"]
    assert (await verified(anonymous, token_of(gateway, fork_id)))["sandbox_id"] == fork_id


async def test_a_token_is_renewed_long_before_it_expires_and_also_after_a_restart(installation, clock, gateway):
    network = NetworkPolicy(headers={"api.test": {"X": "${credentials.identity:a}"}}, identity_tokens={"a": AUDIENCE})
    sandbox = await installation.create(network=network, idle_seconds=1000)
    for step in range(3):
        if step == 2:
            await installation.restart_engine()
        await clock.advance(tokens.RENEWAL_SECONDS + 1)
        claims = jwt.decode(token_of(gateway, sandbox.id), options={"verify_signature": False})
        assert claims["exp"] - clock.now.timestamp() > 890
    await clock.advance(200)
    assert await installation.state(sandbox) == "suspended", "A renewal does not count as use"


@pytest.mark.settings(pool_size=0, identity_issuer_url="https://id.example.test/hullbox")
async def test_a_rotation_fails_no_verifier_and_a_revocation_fails_every_old_token(
    admin, anonymous, create, gateway, clock
):
    _, known_before = await published_keys(anonymous)
    sandbox_id = await create(iam=IAM, network=TOKEN_RULE)
    first = token_of(gateway, sandbox_id)
    key_id = (await admin.expect(200, "POST /v1/identity/rotate-key"))["key_id"]
    second = token_of(gateway, sandbox_id)
    assert jwt.get_unverified_header(first)["kid"] != jwt.get_unverified_header(second)["kid"] == key_id
    jwt.decode(second, known_before[key_id], ["ES256"], audience=AUDIENCE)
    assert (await verified(anonymous, first))["iss"] == "https://id.example.test/hullbox"

    await clock.jump(3600)
    with pytest.raises(KeyError):
        await verified(anonymous, first)
    third = token_of(gateway, sandbox_id)
    await verified(anonymous, third)
    await admin.expect(200, "POST /v1/identity/rotate-key", json={"revoke": True})
    with pytest.raises(KeyError):
        await verified(anonymous, third)
    await verified(anonymous, token_of(gateway, sandbox_id))
    records = (await admin.expect(200, "GET /v1/audit?kind=identity"))["records"]
    assert [record["action"] for record in records] == ["rotate", "revoke"]


async def test_only_so_many_retired_keys_are_published(installation, clock, monkeypatch):
    monkeypatch.setattr(service, "MAX_RETIRED_KEYS", 1)
    key_ids = []
    for _ in range(3):
        key_ids.append(await installation.engine.rotate_signing_key(revoke=False))
        await clock.advance(1)
    published = {key["kid"] for key in await installation.engine.identity.public_keys()}
    assert (len(published), published & set(key_ids)) == (3, set(key_ids[1:]))


async def test_keys_and_passwords_are_stored_encrypted_and_survive_a_new_encryption_key(
    admin, anonymous, create, installation, gateway, monkeypatch
):
    private_key = tokens.new_private_key()
    monkeypatch.setattr(tokens, "new_private_key", lambda: private_key)
    sandbox_id = await create(iam=IAM, network=TOKEN_RULE | {"egressProxy": PROXY})
    await admin.expect(200, "POST /v1/credentials/rotate-key")
    assert gateway.grant_of(sandbox_id).policy.proxy.password == PASSWORD
    await verified(anonymous, token_of(gateway, sandbox_id))
    stored = stored_bytes(installation)
    secrets = (private_key, PASSWORD, tokens.TOKEN_PREFIX, AUDIENCE)
    assert [secret.encode() in stored for secret in secrets] == [False, False, False, True]
    assert private_key not in str(gateway.log)


async def test_without_the_encryption_key_nothing_goes_direct_or_without_its_token(create, installation, gateway):
    with_proxy = await create(network={"egressProxy": PROXY})
    with_token = await create(iam=IAM, network=TOKEN_RULE)
    installation.layout.keyring.unlink()
    await installation.restart_engine()
    assert gateway.grant_of(with_proxy) == Grant(TEAM, NetworkPolicy(internet=False))
    assert "password does not open" in (await installation.engine.sandboxes.log(TEAM, with_proxy))[-1].message
    assert injection_of(gateway, with_token).missing == "identity:Aws"
    await installation.engine.rotate_signing_key(revoke=True)
    assert token_of(gateway, with_token).startswith(tokens.TOKEN_PREFIX)


async def test_a_proxy_is_shown_without_its_secrets_and_only_e2bs_update_replaces_it(admin, create, gateway):
    # The file is as an editor on Windows saves it, and holds the authority's key by mistake.
    tls = {"enabled": True, "serverName": "Other.Test", "caCert": "\ufeff" + AUTHORITY.replace("\n", "\r\n")}
    sandbox_id = await create(network={"egressProxy": PROXY | {"address": " Proxy.Test.:1080", "tls": tls}})
    path = f"/sandboxes/{sandbox_id}"
    expected = EgressProxy("proxy.test", 1080, "me", PASSWORD)
    with_tls = replace(expected, tls=ProxyTls("other.test", certificates.certificate_of(AUTHORITY)))
    assert gateway.grant_of(sandbox_id).policy.proxy == with_tls
    shown = {"address": "proxy.test:1080", "username": "me", "tls": {"enabled": True, "serverName": "other.test"}}
    assert (await admin.expect(200, f"GET {path}"))["network"]["egressProxy"] == shown

    await admin.expect(200, f"PUT /v1{path}/network", json={"default": "allow"})
    assert gateway.grant_of(sandbox_id).policy.proxy == with_tls
    await admin.expect(204, f"PUT {path}/network", json={"egressProxy": PROXY | {"tls": {"enabled": False}}})
    assert gateway.grant_of(sandbox_id).policy.proxy == expected

    gateway.proxy_refusal = "it is at a private address"
    error = await admin.expect(400, f"PUT {path}/network", json={"egressProxy": {"address": "inside.test:1080"}})
    assert re.fullmatch(r"network.egressProxy.address: inside.test:1080 .* private address", error["message"])
    await admin.expect(400, "POST /sandboxes", json={"templateID": "base", "network": {"egressProxy": PROXY}})
    assert gateway.grant_of(sandbox_id).policy.proxy == expected

    await admin.expect(204, f"PUT {path}/network", json={})
    assert gateway.grant_of(sandbox_id).policy.proxy is None
    for route in (path, f"/v1{path}/network", f"/v2{path}/logs", "/v1/audit"):
        assert PASSWORD not in str(await admin.expect(200, f"GET {route}"))


async def test_a_password_is_kept_while_a_fork_uses_it_and_no_longer(admin, create, installation, clock, gateway):
    sandbox_id = await create(network={"egressProxy": PROXY})
    await admin.expect(204, f"PUT /sandboxes/{sandbox_id}/network", json={"egressProxy": PROXY})
    assert installation.query("SELECT count(*) FROM proxy_passwords") == [(1,)]
    (fork,) = await admin.expect(201, f"POST /sandboxes/{sandbox_id}/fork", json={"timeout": 86400})
    fork_id = fork["sandbox"]["sandboxID"]
    await admin.expect(204, f"DELETE /sandboxes/{sandbox_id}")
    await admin.expect(204, f"POST /sandboxes/{fork_id}/pause")
    await clock.jump(7200)
    await admin.expect(201, f"POST /sandboxes/{fork_id}/connect", json={"timeout": 600})
    assert gateway.grant_of(fork_id).policy.proxy.password == PASSWORD
    await admin.expect(204, f"DELETE /sandboxes/{fork_id}")
    await clock.jump(7200)
    assert installation.query("SELECT count(*) FROM proxy_passwords") == [(0,)]


async def test_the_hash_of_an_idempotent_request_does_not_depend_on_the_password(create, installation):
    for password in ("one", "two"):
        await create({"Idempotency-Key": password}, network={"egressProxy": PROXY | {"password": password}})
    assert installation.query("SELECT count(*), count(DISTINCT request_digest) FROM sandboxes") == [(2, 1)]


async def test_a_gateway_that_lacks_a_feature_closes_the_network_until_it_is_upgraded(
    admin, create, installation, clock, gateway
):
    features, gateway.features = gateway.features, ()
    needing = [await create(network={"egressProxy": PROXY}), await create(iam=IAM, network=TOKEN_RULE)]
    plain = await create(network={"dnsServers": []})
    assert gateway.grant_of(plain).policy.internet
    for sandbox_id in needing:
        assert gateway.grant_of(sandbox_id) == Grant(TEAM, NetworkPolicy(internet=False))
        assert "has to be upgraded" in str(await admin.expect(200, f"GET /v2/sandboxes/{sandbox_id}/logs"))
    gateway.features = features
    gateway.restart()
    await clock.advance(1)
    assert [gateway.grant_of(sandbox_id).policy.internet for sandbox_id in needing] == [True, True]


async def test_a_randomized_placeholder_is_the_only_way_to_its_secret(admin, other_team, create, gateway):
    secret = await admin.expect(
        201, "POST /secrets", json={"name": "key", "value": "one", "randomizedPlaceholder": True}
    )
    placeholder = secret["placeholder"]
    assert re.fullmatch(r"\$\{e2b\.secrets\.v2\.[0-9a-f]{32}\}", placeholder)
    assert [secret] == await admin.expect(200, "GET /secrets") == [await admin.expect(200, "GET /secrets/key")]
    assert "placeholder" not in await admin.expect(200, "GET /secrets/key?includePlaceholder=false")
    # An ordinary secret may have a name that begins as such a placeholder does.
    await admin.expect(201, "POST /secrets", json={"name": "v2.plain", "value": "plain"})
    both = rule(placeholder + " ${e2b.secrets.v2.plain}")
    sandbox_id = await create(network=both)
    assert (await admin.expect(200, f"GET /sandboxes/{sandbox_id}"))["network"]["rules"] == both["rules"]

    updated = await admin.expect(200, "POST /secrets/key", json={"value": "two", "randomizedPlaceholder": False})
    assert (updated["randomizedPlaceholder"], "placeholder" in updated) == (True, False)
    assert injection_of(gateway, sandbox_id).value == "two plain"
    ordinary = await admin.expect(200, "POST /secrets/v2.plain", json={"value": "plain"})
    assert ordinary["placeholder"] == "${e2b.secrets.v2.plain}"

    await admin.expect(201, "POST /v1/credentials", json={"name": "key", "sandbox_id": sandbox_id})
    by_name = await admin.expect(400, f"PUT /sandboxes/{sandbox_id}/network", json=rule("${e2b.secrets.key}"))
    assert "only its randomized placeholder" in by_name["message"]
    await other_team.expect(400, "POST /sandboxes", json={"templateID": "base", "network": rule(placeholder)})
    await admin.expect(204, "DELETE /secrets/v2.plain")
    assert injection_of(gateway, sandbox_id).missing == "v2.***, v2.plain"


async def test_a_bad_option_is_refused_by_its_field_and_makes_nothing(admin, installation):
    def token(name="a", **changes):
        return {"iam": {"tokens": {name: IAM["tokens"]["Aws"] | changes}}}

    def proxy(**changes):
        return {"network": {"egressProxy": PROXY | changes}}

    addresses = ["", "proxy.test", "proxy.test:0", "*.test:1", "192.0.2.0/24:1", "[2001:db8::1]:1080"]
    cases = [
        ({"iam": {"tokens": dict.fromkeys("abcdef", IAM["tokens"]["Aws"])}}, "iam.tokens may have at most 5"),
        *((token(name), "iam.tokens: ") for name in ("", "a}b", "a\n", "a" * 257)),
        *((token(audience=audience), "iam.tokens.a.audience") for audience in ("", "\0", "é" * 1025, None)),
        (token(tokenType="X509-SVID"), "iam.tokens.a.tokenType"),
        (token("aws") | {"network": TOKEN_RULE}, "'Aws', which was not in iam.tokens"),
        ({"network": rule("${e2b.identity.Aws}")}, "network.rules"),
        *((proxy(address=address), "network.egressProxy.address") for address in addresses),
        (proxy(address=f"socks5://me:{PASSWORD}@proxy.test:1080"), "network.egressProxy.address"),
        (proxy(username=None), "network.egressProxy.password"),
        (proxy(username="é" * 128), "network.egressProxy.username"),
        (proxy(password=PASSWORD * 20), "network.egressProxy.password"),
        (proxy(tls={}), "network.egressProxy.tls.enabled"),
        (proxy(tls={"enabled": False, "serverName": "a.test"}), "network.egressProxy.tls: "),
        (proxy(tls={"enabled": True, "serverName": "a b"}), "network.egressProxy.tls.serverName"),
        *((proxy(tls={"enabled": True, "caCert": pem}), "tls.caCert") for pem in ("text", AUTHORITY * 20)),
        ({"network": {"dnsServers": ["192.0.2.53"] * 11}}, "network.dnsServers may have at most 10"),
        *(
            ({"network": {"dnsServers": [entry]}}, "network.dnsServers[0]")
            for entry in ("a.test", "::1", "192.0.2.0/24")
        ),
    ]
    for fields, words in cases:
        message = (await admin.expect(400, "POST /sandboxes", json={"templateID": "base"} | fields))["message"]
        assert words in message
        assert PASSWORD not in message
    assert installation.query("SELECT id FROM sandboxes UNION SELECT id FROM proxy_passwords") == []
