"""Decides which API key may use which route, for both APIs.

`table` gives each route one of the rights that `kinds` defines, and `checks` applies it before the route runs. A route
that is missing from the table is refused to everyone.
"""
