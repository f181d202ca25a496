"""Translates between E2B's network options and a sandbox's network policy.

`policy` has the egress rules and the placeholders in them. `egress_proxy` and `iam` each have the option of that name.
"""
