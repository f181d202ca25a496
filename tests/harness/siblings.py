"""Connects several siblings inside one process, over the real sockets."""

import os
from contextlib import AsyncExitStack, asynccontextmanager

from hullbox.siblings.calls import Siblings
from hullbox.siblings.mailbox import Mailbox, MailboxAddress, new_mailboxes


@asynccontextmanager
async def connected_siblings(count, begin_stopping=lambda: None):
    """Yield that many `Siblings`, with the first at index 0."""
    async with AsyncExitStack() as undo:
        with new_mailboxes(count) as addresses:
            inherited = [
                MailboxAddress(one.number, os.dup(one.inbox), tuple(map(os.dup, one.outboxes))) for one in addresses
            ]
        siblings = [Siblings(Mailbox(address), "run", begin_stopping) for address in inherited]
        for sibling in siblings:
            undo.push_async_callback(sibling.close)
        yield siblings
