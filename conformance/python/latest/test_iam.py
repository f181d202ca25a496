import pytest
from e2b import SandboxException, Secret

TOKEN = Secret.iam_token(audience="sts.example.com", token_type="JWT-SVID")


def bearer(context):
    return {"headers": {"Authorization": f"Bearer {context.iam.tokens['Aws']}"}}


def test_a_rule_keeps_its_placeholder_and_the_token_outlives_an_update(sdk):
    shown = [{"transform": {"headers": {"Authorization": "Bearer ${e2b.identity.tokens.Aws}"}}}]
    network = {"rules": {"a.example.com": [{"transform": bearer}]}}
    with sdk.create(iam={"tokens": {"Aws": TOKEN}}, network=network) as sbx:
        assert sbx.get_info().network["rules"] == {"a.example.com": shown}
        sbx.update_network({})
        sbx.update_network({"rules": {"b.example.com": [{"transform": bearer}]}})
        assert sbx.get_info().network["rules"] == {"b.example.com": shown}


@pytest.mark.parametrize(
    "tokens",
    [dict.fromkeys("abcdef", TOKEN), {"a": TOKEN | {"audience": ""}}, {"a": TOKEN | {"token_type": "X509-SVID"}}],
    ids=["too many", "no audience", "other type"],
)
def test_a_bad_token_is_refused(sdk, tokens):
    with pytest.raises(SandboxException, match=r"^400"):
        sdk.create(iam={"tokens": tokens})
