"""Holds the code that runs inside a VM. It uses the standard library alone, and imports nothing else of Hullbox.

Four programs start here, each through a launcher on the tools drive (see `hullbox.images.tools`):

- `init` is the kernel's first process. It prepares the system with `boot`, and then becomes the agent.
- `builds.steps` does one step of a template's build. The steps of a Dockerfile are in `dockerfile`.
- `sftp.server` serves SFTP to an SSH client, on a disk that lacks OpenSSH's own program for that.
- `containers` wraps `runc`, so that Docker's containers trust the gateway's certificate authority.
- `changes` compares two disks of a sandbox, in a VM of its own.

The agent is the daemon that serves the host. `agent` accepts the connections, and `processes` and `files` hold most of
the operations. `protocol` and `fuse` define the wire formats, which the host imports too. The host's client is
`hullbox.agent_client`.

Because the agent is the kernel's first process, no signal and no out-of-memory kill can end it. On a disk that asks for
systemd, `boot.systemd` starts that in a PID namespace, where it is process 1 for every command and service. On other
disks the agent is process 1 for them too, and reaps their orphans.

Every module that `init` imports costs boot time and stays in each guest's memory. Do not add heavy imports such as
`asyncio`, `dataclasses`, `hashlib`, `logging` or `shutil` to the agent.
"""
