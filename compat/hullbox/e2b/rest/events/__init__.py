"""Serves E2B's routes for lifecycle events, webhooks and a team's metrics. No SDK wraps these.

formats     E2B's names for event types, an event as JSON, and the signed request that a receiver gets.
history     The routes that list events, and those for a team's metrics.
webhooks    The routes that manage webhooks.
deliveries  The routes that list a webhook's attempts and sum them up.
"""
