"""Turns a template's name into what a sandbox starts from.

A template belongs to a team and has builds. A tag points at one build, and `name` alone means the tag `default`.
`service` resolves names and moves tags. `built_in` has the templates that every server offers without a build.
`engine.builds` makes the builds.
"""
