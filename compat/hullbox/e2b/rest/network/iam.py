"""Translates E2B's option `iam` into the identity tokens of a network policy."""

import re
from typing import Annotated, Literal

from pydantic import Field

from hullbox.domain.errors import InvalidError
from hullbox.e2b.rest.models import RequestBody

_MAX_TOKENS = 5
_MAX_AUDIENCE_BYTES = 2048
# A name stands between braces in a header's value.
_NAME = re.compile(r"[^{}\x00-\x1f\x7f-\x9f]{1,256}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class TokenOptions(RequestBody):
    """Describes one identity token."""

    audience: str
    token_type: Annotated[Literal["JWT-SVID"], Field(alias="tokenType")]


class IamOptions(RequestBody):
    """Names the identity tokens that a sandbox's header rules may use."""

    tokens: dict[str, TokenOptions] | None = None

    def to_audiences(self) -> dict[str, str]:
        """Return each token's audience, by the token's name."""
        tokens = self.tokens or {}
        if len(tokens) > _MAX_TOKENS:
            raise InvalidError(f"iam.tokens may have at most {_MAX_TOKENS} entries")
        for name, token in tokens.items():
            if not _NAME.fullmatch(name):
                raise InvalidError(
                    f"iam.tokens: {name[:100]!r} cannot be a name. "
                    "It has 1 to 256 characters, and no brace or control character"
                )
            audience = token.audience
            if not 0 < len(audience.encode()) <= _MAX_AUDIENCE_BYTES or _CONTROL_CHARACTER.search(audience):
                raise InvalidError(
                    f"iam.tokens.{name}.audience: it must have 1 to {_MAX_AUDIENCE_BYTES} bytes, "
                    "and no control character"
                )
        return {name: token.audience for name, token in tokens.items()}
