"""Implements volumes: directories of files that outlive sandboxes, and that sandboxes and the content API share.

On the host, a volume is an SQLite `index` of names, owners and links, and one numbered file for each file's bytes. No
name or link that a user chose ever reaches the host's filesystem, so none can lead out of the volume. Inode numbers
never change and are never reused, which lets a guest keep its open files after a wake or a fork.

`tree` reads and changes a volume by inode number. There are two ways to reach it:

- A guest mounts the volume with FUSE and sends its kernel's requests to a `server` process, which answers them with
  `fuse`.
- The engine works by path with `content`.

A holder is a sandbox or an upload that has files open. A file that loses its last name is kept while any holder has
it open.

All of this needs only the standard library, so a server starts quickly.
"""
