"""Defines the history of a team's sandboxes, and the webhooks that are told of it.

A sandbox's log is for people, and has a line for everything that the server does. A *lifecycle event* is for programs
that bill or clean up, and reports only what the sandbox's owner sees: an owner pause is one, but a suspension for
idleness is not. The time from a create or a resume to the next owner pause or the delete is one *execution*.

A *webhook* is a URL to which a team's lifecycle events are posted, and the server at that URL is its *receiver*. A
*delivery* is one event that is owed to one webhook. It takes one or more *attempts*.

    lifecycle  Lifecycle events, and the rule for which change to a sandbox makes one.
    activity   How many sandboxes a team ran and started over time, which follows from its events.
    webhook    Webhooks, deliveries and attempts.
    url        The parser of a webhook's URL.
"""
