"""What a request gets when it names no user, directory or variables."""

from typing import NamedTuple

from hullbox.guest.accounts import Account, find_account
from hullbox.guest.protocol import Message


class Defaults(NamedTuple):
    user: str
    workdir: str
    env: dict[str, str]

    def account(self, request: Message) -> Account:
        return find_account(request.get("user") or self.user)

    def locate(self, request: Message, field: str = "path") -> tuple[Account, str]:
        """The request's user, and the absolute form of the path in `field`."""
        account = self.account(request)
        return account, account.resolve(request.get(field) or self.workdir)
