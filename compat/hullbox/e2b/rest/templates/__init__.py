"""Serves E2B's REST routes for templates.

`management` lists, changes and deletes templates, and assigns their tags. `builds` has the routes that build one, whose
JSON is in `build_schemas`. `tags` counts and searches a template's tags, and shows their history.
"""
