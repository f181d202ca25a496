"""Makes and reads the tokens that lead from one page of a list to the next.

A token holds the time and the id of the page's last item, so any front-end process can continue the list.
"""

import base64
import re
from datetime import datetime

from hullbox.domain.errors import InvalidError


def make_token(last_time: datetime, last_id: str) -> str:
    return base64.urlsafe_b64encode(f"{last_time.isoformat()} {last_id}".encode()).decode()


def parse_token(token: str, id_pattern: re.Pattern[str], parameter: str) -> tuple[datetime, str]:
    """Return the time and the id in a token. An error names `parameter` as the one that held it."""
    try:
        last_time, last_id = base64.urlsafe_b64decode(token).decode().split(" ")
        if not id_pattern.fullmatch(last_id) or not last_time.endswith("+00:00"):
            raise ValueError
        return datetime.fromisoformat(last_time), last_id
    except ValueError:
        raise InvalidError(f"{parameter}: not a token that this server gave out") from None
