"""Saved VMs in S3.

Files are cut into blocks, and a block of zeros is left out. A saved VM is an `index`, which gives each block's
SHA-256 and its place in a pack, and one pack with those of its blocks that were not in the bucket yet, each
compressed on its own. The other blocks are in the packs of its ancestors, or of the files that Hullbox builds itself.
"""
