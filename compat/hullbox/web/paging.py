"""Tokens that lead from one page of a list to the next."""

import base64
import re
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from hullbox.domain.errors import InvalidError


def token(moment: datetime, last_id: str) -> str:
    return base64.urlsafe_b64encode(f"{moment.isoformat()} {last_id}".encode()).decode()


def parse_token(text: str, id_shape: re.Pattern[str], parameter: str) -> tuple[datetime, str]:
    try:
        moment, last_id = base64.urlsafe_b64decode(text).decode().split(" ")
        if not id_shape.fullmatch(last_id) or not moment.endswith("+00:00"):
            raise ValueError
        return datetime.fromisoformat(moment), last_id
    except ValueError:
        raise InvalidError(f"{parameter}: not a token that this server gave out") from None


class Cursor(BaseModel):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    after: Annotated[str | None, Field(description="The `next` of the page before.")] = None

    def position(self, id_shape: re.Pattern[str]) -> tuple[datetime, str] | None:
        return parse_token(self.after, id_shape, "after") if self.after else None
