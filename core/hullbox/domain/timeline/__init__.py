"""Defines a sandbox's *timeline*, which is the host's record of what ran in the sandbox and what happened to it.

entries   The entries of a timeline, and the settings that say how much is recorded and kept.
excerpt   The start and the end of a stream of output.
masking   Replaces known secrets in whatever is recorded.
"""
