"""Writes and reads a backup's archive, a tar stream in which the blocks that files share are stored once.

`format` describes it. `writer` makes it, with `sharing` to find the shared blocks, and `reader` unpacks it. None of
them knows what the files are for. Everything blocks.
"""
