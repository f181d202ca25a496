"""Defines what teams have consumed over time, which the API calls usage.

The code says "metering" and "consumption" for this, because `team.Usage` is what a team holds now of its quota.

    report    A question about a period, and its answer.
    activity  How many sandboxes a team ran and created in each step of a period.
    traffic   The bytes that a gateway has carried for a sandbox.
"""
