"""Serves SFTP on standard input and output, so that `scp`, `sftp` and editors work on a disk without OpenSSH.

It speaks version 3, as OpenSSH does (draft-ietf-secsh-filexfer-02). It runs as the user who has logged in, so the
kernel checks every permission. `wire` has the encoding, and `server` has the operations.
"""
