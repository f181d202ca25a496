"""Builds templates.

A build's steps run in a `site`: a sandbox of the team's that the team does not see, and so one with the same
confinement, gateway and clean-up as any other. Its disk is saved after each step, as a layer for later builds.
The last layer is booted afresh, its start command is run, and its memory is saved. Only then do the tags move.
"""
