"""Volumes: folders of files that sandboxes and the content API share.

A volume is a `tree`: an index of names, owners and links, and one numbered file for each file's bytes. No name
or link that a user chose ever reaches the host's filesystem, so none can lead out of it. Numbers never change
and are never given out twice, which lets a guest go on with its open files after a wake or a fork.

A guest mounts one with FUSE, and relays the kernel's requests to a `server`, which answers them (`fuse`).
`content` does the same work by path. All of it needs only the standard library, so a server starts quickly.
"""
