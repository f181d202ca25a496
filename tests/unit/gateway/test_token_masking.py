"""The echo of any identity token is masked, including one that the gateway has never been given."""

import base64
import json
import random

import pytest

from hullbox.gateway.proxy.redaction import SecretRedactor

PREFIX = base64.urlsafe_b64encode(b'{"alg":"ES256","typ":"JWT","kid":"hullbox-').decode()


def new_token(chance):
    parts = [base64.urlsafe_b64encode(chance.randbytes(size)).decode().rstrip("=") for size in (20, 90, 64)]
    return (PREFIX + ".".join(parts)).encode()


def redacted_in_pieces(data, chance):
    redactor = SecretRedactor([], [PREFIX])
    result, position = b"", 0
    while position < len(data):
        size = chance.choice([1, 2, 7, 60, 500])
        result += b"".join(redactor.redact_body(data[position : position + size]))
        position += size
    return result + redactor.end_body()


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_tokens_are_masked_however_the_body_is_split(seed):
    chance = random.Random(seed)
    first, second = new_token(chance), new_token(chance)
    foreign = b"eyJhbGciOiJFUzI1NiIsInR5cCI6IkpXVCJ9.e30.c2lnbmF0dXJl"
    layout = json.dumps({"log": json.dumps(["Bearer %s", "/%s/next"]), "theirs": "%s"}).encode()
    expected = layout % (b"*" * len(first), b"*" * len(second), foreign)
    body = layout % (first, second, foreign)
    assert redacted_in_pieces(body, chance) == SecretRedactor([], [PREFIX]).mask(body) == expected


@pytest.mark.parametrize("offset", range(3))
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_token_inside_base64_is_masked_to_its_end(offset, encode):
    chance = random.Random(offset)
    encoded = encode(b"x" * offset + new_token(chance)).rstrip(b"=")
    result = redacted_in_pieces(b'"%s" after' % encoded, chance)
    assert result[5:] == b"*" * (len(encoded) - 4) + b'" after'


def test_a_long_false_start_does_not_uncover_the_token_that_follows_it():
    chance = random.Random(0)
    body = PREFIX.encode() + b"a" * 20_000 + new_token(chance)
    assert redacted_in_pieces(body + b" end", chance) == b"*" * len(body) + b" end"
