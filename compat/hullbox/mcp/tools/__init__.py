"""Defines the MCP server's tools, with one module for each kind of resource.

A tool is a class. Its docstring and those of its fields are what a model reads, so they speak to the model. The names
of tools and of their arguments are public, and may not change.
"""
