import pytest
from e2b import Secret, SecretException, SecretNotFoundException

from support.target import unique


@pytest.fixture
def names():
    made = [f"conformance-{unique()}" for _ in range(2)]
    yield made
    for name in made:
        Secret.destroy(name)


def test_a_secret_is_versioned_listed_and_never_shown(names):
    first, second = (Secret.create(name.upper(), "first-value", {"for": "conformance"}) for name in names)
    assert (first.name, first.version, Secret.fill(first)) == (names[0], 1, f"${{e2b.secrets.{names[0]}}}")
    with pytest.raises(SecretException, match=r"^409"):
        Secret.create(names[0], "again")
    assert Secret.update(names[0], "second-value").version == 2
    found = Secret.get_info(first.secret_id)
    assert (found.version, found.metadata, "-value" in repr(found)) == (2, {"for": "conformance"}, False)

    pages, listed = Secret.list(limit=1), []
    while pages.has_next:
        listed += [secret.secret_id for secret in pages.next_items()]
    assert [listed.count(secret.secret_id) for secret in (first, second)] == [1, 1]
    assert [Secret.destroy(names[0]), Secret.destroy(names[0]), Secret.exists(names[0])] == [True, False, False]
    with pytest.raises(SecretNotFoundException):
        Secret.update(names[0], "gone")


def test_a_randomized_placeholder_is_fixed_and_is_shown_only_on_request(names):
    made = Secret.create(names[0], "first-value", randomized_placeholder=True)
    assert made.randomized_placeholder is True
    assert Secret.fill(made).startswith("${e2b.secrets.v2.")
    assert names[0] not in made.placeholder
    updated = Secret.update(names[0], "second-value")
    assert (updated.placeholder, Secret.get_info(names[0], include_placeholder=False).placeholder) == (None, None)
    assert Secret.get_info(names[0]).placeholder == made.placeholder
