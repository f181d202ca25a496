"""Keeps lifecycle events, webhooks, and the queue of what is owed to each webhook.

`SandboxStore` writes an event and its deliveries, through `rules.lifecycle_events`. The stores here do the rest.

    history     Reads and purges lifecycle events, and counts a team's sandboxes over time.
    webhooks    Reads and writes webhooks.
    deliveries  The queue, from which any replica claims deliveries.
    attempts    Reads and purges the records of attempts.

Deliveries and attempts are deleted with their event or their webhook, and events are deleted with their sandbox.
"""
