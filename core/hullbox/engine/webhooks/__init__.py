"""Posts a team's lifecycle events to its webhooks.

The transaction that stores an event also queues a delivery for each webhook that wants it, so no crash loses one, and
no change to a sandbox waits for a receiver.

    service     Creates, changes and deletes webhooks, and lists their attempts.
    dispatcher  Works through the queue, in every replica.
    sender      The interface through which the dispatcher reaches a receiver. The server supplies it.
"""
