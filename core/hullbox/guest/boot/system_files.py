"""Writes the configuration files that make a disk behave as one of E2B's does.

Set-up writes them into `base`, and a build writes them into its image. Nothing rewrites them at boot, so users may
change them, and a disk that lacks them boots with the agent as process 1.

Any change to the texts here changes `CONTENTS`, after which set-up builds the disks of the built-in templates again.
"""

import json
import os

from hullbox.guest import trust
from hullbox.guest.boot import kernel
from hullbox.guest.protocol import DEFAULT_PATH, TOOLS

SYSTEMD = "/lib/systemd/systemd"
PROFILE = "/etc/profile.d/zz-hullbox.sh"
_INIT_CONFIG = "/etc/hullbox/init.json"
_UNITS = "/etc/systemd/system"

_PROFILE_TEXT = r"""# As on E2B, a command's shell has a prompt and reads ~/.bashrc.
export SHELL="${SHELL:-/bin/bash}" PS1="${PS1:-\w \\$ }"
if [ -n "${BASH_VERSION-}" ]; then
    if [ -r ~/.profile ] && { [ -f ~/.bash_profile ] || [ -f ~/.bash_login ]; }; then
        . ~/.profile  # Bash passes over it in favour of those.
    fi
    # The usual ~/.profile reads ~/.bashrc, and once is enough.
    if [ -r ~/.profile ]; then
        case $(<~/.profile) in *.bashrc*) return ;; esac
    fi
    if [ -r ~/.bashrc ]; then
        . ~/.bashrc
    fi
fi
"""
_PROFILE_HOOK = 'for file in /etc/profile.d/*.sh; do . "$file"; done; unset file'
_SSHD_CONFIG = "/etc/ssh/sshd_config"
_SSHD_TEXT = "\nPermitRootLogin yes\nPermitEmptyPasswords yes\nPasswordAuthentication yes\n"
_MANAGER_TEXT = f"""[Manager]
ShowStatus=no
LogTarget=journal
DefaultOOMScoreAdjust=0
# A busy host must not fail a unit, since a template's memory would keep that failure.
DefaultTimeoutStartSec=5min
DefaultTimeoutStopSec=30s
DefaultEnvironment={" ".join(f"{name}={value}" for name, value in trust.VARIABLES.items())}
"""
_SSH_KEY_UNIT = """[Unit]
Description=Generate an SSH host key
Before=ssh.service sshd.service
ConditionPathExists=/usr/sbin/sshd
ConditionPathExistsGlob=!/etc/ssh/ssh_host_*_key

[Service]
Type=oneshot
ExecStart=/usr/bin/ssh-keygen -q -t ed25519 -N "" -f /etc/ssh/ssh_host_ed25519_key
"""
# With this PATH, Docker finds the `runc` wrapper of `hullbox.guest.containers`.
_CONTAINER_ENGINE_TEXT = f"[Service]\nEnvironment=PATH={TOOLS}/containers:{DEFAULT_PATH}\n"
_SYSTEMD_FILES = {
    _INIT_CONFIG: json.dumps({"format_version": 1, "init": "systemd"}) + "\n",
    "/etc/systemd/system.conf.d/hullbox.conf": _MANAGER_TEXT,
    # Each sandbox gets a new machine id, under which journalctl would not find a journal on the disk.
    "/etc/systemd/journald.conf.d/hullbox.conf": "[Journal]\nStorage=volatile\nRuntimeMaxUse=16M\nReadKMsg=no\n",
    "/etc/sysctl.d/99-zz-hullbox.conf": "".join(f"{name} = {value}\n" for name, value in kernel.SYSCTLS.items()),
    # This replaces the rule that empties /tmp at boot.
    "/etc/tmpfiles.d/tmp.conf": "d /tmp 1777 root root -\n",
    f"{_UNITS}/hullbox-ssh-key.service": _SSH_KEY_UNIT,
    f"{_UNITS}/docker.service.d/hullbox.conf": _CONTAINER_ENGINE_TEXT,
    f"{_UNITS}/containerd.service.d/hullbox.conf": _CONTAINER_ENGINE_TEXT,
}
_MASKED_UNITS = """
    console-getty.service getty.target ctrl-alt-del.target soft-reboot.target tmp.mount
    systemd-networkd-wait-online.service NetworkManager-wait-online.service systemd-resolved.service
    systemd-timesyncd.service systemd-firstboot.service systemd-random-seed.service systemd-machine-id-commit.service
    systemd-remount-fs.service systemd-pstore.service systemd-journal-flush.service systemd-update-done.service
    systemd-journal-catalog-update.service systemd-hwdb-update.service systemd-sysusers.service ldconfig.service
    systemd-tmpfiles-setup-dev.service systemd-tmpfiles-setup-dev-early.service kmod-static-nodes.service
    systemd-update-utmp.service systemd-update-utmp-runlevel.service modprobe@.service e2scrub_reap.service
    systemd-modules-load.service systemd-user-sessions.service run-lock.mount
    dev-hugepages.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer man-db.timer
    motd-news.timer systemd-tmpfiles-clean.timer
"""
_MASKED_GENERATORS = """
    cryptsetup debug getty gpt-auto hibernate-resume integritysetup run ssh system-update tpm2 veritysetup
"""
_SYSTEMD_LINKS = {
    **{f"{_UNITS}/{unit}": "/dev/null" for unit in _MASKED_UNITS.split()},
    **{f"/etc/systemd/system-generators/systemd-{name}-generator": "/dev/null" for name in _MASKED_GENERATORS.split()},
    # The masked systemd-user-sessions would have to lift the ban on logins that this sets.
    "/etc/tmpfiles.d/systemd-nologin.conf": "/dev/null",
    # systemd-logind does not start at boot, but it still starts when a program asks for it.
    f"{_UNITS}/multi-user.target.wants/systemd-logind.service": "/dev/null",
    f"{_UNITS}/multi-user.target.wants/hullbox-ssh-key.service": "../hullbox-ssh-key.service",
}

CONTENTS = repr((_PROFILE_TEXT, _SSHD_TEXT, _SYSTEMD_FILES, _SYSTEMD_LINKS))
"""This describes the files above. It is part of the key under which the base disk is cached."""


def has_chosen_init() -> bool:
    """Tell whether a build has chosen this disk's init already, or its user has."""
    return os.path.exists(_INIT_CONFIG)


def boots_systemd() -> bool:
    """Tell whether this disk asks for systemd, and still has it."""
    try:
        with open(_INIT_CONFIG, "rb") as file:
            return json.load(file)["init"] == "systemd" and os.access(SYSTEMD, os.X_OK)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def configure_shell(root: str = "") -> None:
    """Give login shells E2B's variables. `root` is where the disk's files are, unless they are at /."""
    add_profile_script(PROFILE, _PROFILE_TEXT, hook=_PROFILE_HOOK, root=root)


def add_profile_script(path: str, text: str, *, hook: str, root: str = "") -> None:
    """Write a script in /etc/profile.d for login shells to read.

    Most images' /etc/profile reads that directory. One that does not gets `hook`, a line that runs the script.
    """
    _write(root + path, text)
    with open(f"{root}/etc/profile", "a+b") as profile:
        profile.seek(0)
        if b"/etc/profile.d" not in profile.read():
            profile.write(f"\n{hook}\n".encode())


def configure_systemd(root: str = "") -> None:
    """Have the disk boot with systemd and an open sshd, and without the units that a sandbox has no use for."""
    for path, text in _SYSTEMD_FILES.items():
        _write(root + path, text)
    for path, target in _SYSTEMD_LINKS.items():
        _clear_path(root + path)
        os.symlink(target, root + path)
    # Container images use this to keep newly installed services from starting.
    _clear_path(f"{root}/usr/sbin/policy-rc.d")
    sshd_config = root + _SSHD_CONFIG
    if os.path.exists(sshd_config):
        with open(sshd_config, "a") as file:
            file.write(_SSHD_TEXT)


def refuse_empty_passwords() -> bool:
    """Undo the sshd settings of `configure_systemd`. Return whether they were there."""
    content = trust.read_or_empty(_SSHD_CONFIG)
    if _SSHD_TEXT.encode() not in content:
        return False
    with open(_SSHD_CONFIG, "wb") as file:
        file.write(content.replace(_SSHD_TEXT.encode(), b"\n"))
    return True


def _write(path: str, text: str) -> None:
    _clear_path(path)
    with open(path, "w") as file:
        file.write(text)


def _clear_path(path: str) -> None:
    """Remove the file or link at a path if there is one, and create the directories above it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
