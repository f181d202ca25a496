"""Stores a cluster's snapshots in S3, so that what they have in common is stored once.

Files are cut into blocks of 1 MiB, and a block of zeros is left out. A snapshot consists of two objects:

- Its `index` gives the SHA-256 of each block, and the block's place in a pack.
- Its pack has those of its blocks that were not in the bucket yet, each compressed on its own.

Its other blocks are in the packs of its ancestors, or in the shared packs of the files that Hullbox builds itself.
A pack therefore has to stay for as long as any index refers to it, which the engine keeps track of.

`packing` uploads and `unpacking` downloads. `digests` hashes the blocks of local files, and `objects` is the S3 client.
Everything in this package blocks, so call it in a thread.
"""
