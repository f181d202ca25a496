"""Defines templates: their images, the recipes that build them, their builds and their tags."""
