"""The `base` template has what code written for E2B assumes."""

import io
import json
import zipfile

import pytest


@pytest.fixture
def run(shared_sandbox):
    return lambda command: shared_sandbox.commands.run(command, timeout=600).stdout.strip()


def test_user_has_a_home_bash_and_sudo_without_a_password(run):
    result = run(
        "whoami; pwd; getent passwd user | cut -d: -f7; sudo -n whoami 2>&1; . /etc/os-release; echo $VERSION_ID"
    )
    assert result.split() == ["user", "/home/user", "/bin/bash", "root", "13"]


def test_the_machine_has_its_stated_size(run, shared_sandbox):
    cpus, memory_kib, free_bytes = run(
        "nproc; awk '/MemTotal/ {print $2}' /proc/meminfo; df -B1 --output=avail / | tail -1"
    ).split()
    assert int(cpus) == 2
    assert 440 * 1024 < int(memory_kib) <= 512 * 1024
    assert int(free_bytes) >= 10 * 1024**3


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -c 'print(6 * 7)' && python3 -c 'import ssl, sqlite3, venv, ensurepip'", "42"),
        ("node -p '6 * 7'", "42"),
        ("yarn --version | cut -d. -f1", "4"),
        ("git init -q /tmp/repo && git -C /tmp/repo rev-parse --is-inside-work-tree", "true"),
        ("gh --version | head -1 | cut -d' ' -f1,2", "gh version"),
        ("curl -s file:///etc/pip.conf | head -1", "[global]"),
        ("cd /tmp && echo 'int main() { return 42; }' >a.cc && make -s a; ./a; echo $?", "42"),
        ("echo '{\"a\": 42}' | jq .a", "42"),
        ("ss -Hltn | awk '{print $4}' | sed 's/.*://' | sort -un | xargs", "22 49983"),
        ("ping -c1 localhost >/dev/null && sudo iptables -L | head -1", "Chain INPUT (policy ACCEPT)"),
        ("fusermount3 --version | cut -d: -f1", "fusermount3 version"),
        ("tput -T xterm-256color colors", "256"),
    ],
)
def test_the_tools_work(run, command, expected):
    assert run(command) == expected


def test_programs_have_cmpxchg16b_and_the_kernel_avoids_it_if_it_spoils_the_flags(run, shared_sandbox):
    program = """
        .globl _start
        _start: xor %eax, %eax; xor %edx, %edx; push %rax; push %rax
        pushf; popf; cmp $0x5000000, %rax; cmpxchg16b (%rsp)
        pushf; pop %rdi; shr $24, %rdi; mov $60, %eax; syscall
    """
    shared_sandbox.files.write("flags.s", program)
    reserved_flags = run("as flags.s -o flags.o && ld flags.o -o flags && ./flags; echo $?")
    the_kernel_uses_it = "cx16" in run("grep -m1 ^flags /proc/cpuinfo").split()
    assert reserved_flags == "0" or (reserved_flags, the_kernel_uses_it) == ("5", False)


@pytest.mark.manual
def test_pip_installs_for_everyone_without_sudo(run, shared_sandbox):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet.py", "def main(): print('from pip')")
        archive.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1")
        archive.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr("greet-1.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main")
        archive.writestr("greet-1.dist-info/RECORD", "")
    shared_sandbox.files.write("greet-1-py3-none-any.whl", wheel.getvalue())
    assert run("pip install -q greet-1-py3-none-any.whl && greet && sudo greet") == "from pip\nfrom pip"


@pytest.mark.manual
def test_npm_installs_globally_without_sudo(run, shared_sandbox):
    shared_sandbox.files.write(
        "package/package.json", json.dumps({"name": "hail", "version": "1.0.0", "bin": "hail.js"})
    )
    shared_sandbox.files.write("package/hail.js", "#!/usr/bin/env node\nconsole.log('from npm')")
    assert run("tar czf hail.tgz package && npm install -g --offline ./hail.tgz >&2 && hail") == "from npm"
