"""Holds the routes of the native API, with one module for each kind of resource.

A route translates its request into a call to the engine, and the result into a reply. Decisions belong in the engine.

Much of this code is published in the OpenAPI document, from which clients are generated. A route's function name is its
operation id, and the first sentence of its docstring is its summary. A model's class name is its schema's name, and
the docstrings of the model and of its fields are their descriptions. Renaming a route or a model is therefore a change
to the API.
"""
