"""Defines what an API key may do: its role and limits (`rights`), and what a viewer is not shown (`withholding`)."""
