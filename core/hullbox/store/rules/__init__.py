"""Holds the rules that must be applied in the same transaction as the write that they govern.

    quotas            A team stays within its quota, however many requests race.
    events            A sandbox's log has a bounded length, and a team's events commit in the order of their numbers.
    lifecycle_events  A change commits together with its lifecycle event, and with that event's deliveries.
    builds            Which template a new build joins, which builds it follows or replaces, and when tags move to it.
    retention         A build that has lost its tags is kept for a while, and then gives up its snapshots.

Every function here takes the session or the connection of a store's open transaction, and none commits. Raising an
error rolls that whole transaction back.
"""
