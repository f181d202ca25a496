# shellcheck shell=bash
# What deploy/quickstart and tests/run share: gets from a bare system to a Python environment.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
umask 022
export PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

fail() {
    printf 'Error: %s\n' "$*" >&2
    exit 1
}

require_root_on_x86_64() {
    [ "$(uname -sm)" = "Linux x86_64" ] || fail "Hullbox runs on x86_64 Linux, and this machine is $(uname -sm)."
    [ "$(id -u)" = 0 ] || fail "This needs root, to install packages and to run VMs. Run: sudo $0"
}

has_apt() {
    command -v apt-get >/dev/null && command -v dpkg >/dev/null
}

apt_updated=
apt_update() {
    # One broken source need not stop the install, which reports for itself.
    [ -n "$apt_updated" ] || apt-get -qq -o DPkg::Lock::Timeout=300 update >&2 || true
    apt_updated=yes
}

apt_install() {
    has_apt || fail "Install your system's equivalents of these Debian packages, and run this again: $*"
    echo "Installing $* ..." >&2
    apt_update
    DEBIAN_FRONTEND=noninteractive dpkg --configure --pending >/dev/null || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends "$@" \
        >/dev/null </dev/null || fail "apt could not install $*. Behind a proxy, put http_proxy=URL after sudo."
}

# The system's interpreter, because every user can run it.
usable_python() {
    local candidate
    for candidate in /usr/bin/python3 /usr/bin/python3.1[1-9] /usr/local/bin/python3; do
        if "$candidate" -c 'import sys, ensurepip, ssl, sqlite3; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

install_python() {
    has_apt || fail "Hullbox installs its needs by itself on Debian 12+ and Ubuntu 22.04+. Here, install" \
        "Python 3.11+ with venv, apt with apt-ftparchive, dpkg, mmdebstrap, btrfs-progs, e2fsprogs, kmod," \
        "util-linux and zstd, and qemu-system-x86_64 if there is no KVM. Then run this again."
    apt_update
    # Ubuntu 22.04's python3 is 3.10.
    if apt-cache show python3 2>/dev/null | grep -qE '^Version: 3\.(10|[0-9])\.'; then
        apt_install python3.11-venv ca-certificates
    else
        apt_install python3-venv ca-certificates
    fi
}

# ensure_venv DIRECTORY LOCK: a virtual environment with exactly the lock file's packages.
ensure_venv() {
    local venv=$1 lock=$2 python
    if cmp -s "$lock" "$venv/installed.lock" && "$venv/bin/python" -c '' 2>/dev/null; then
        return
    fi
    python=$(usable_python) || { install_python && python=$(usable_python); } ||
        fail "Hullbox needs Python 3.11 or later, with venv. Install it, and run this again."
    echo "Installing Python packages into $venv ..." >&2
    "$python" -m venv --clear "$venv"
    pip_install "$venv" --no-compile --require-hashes --requirement "$lock"
    compile_modules "$venv"
    cp "$lock" "$venv/installed.lock"
}

# pip would spend half of its time on this, on one core. Like pip, this passes over a file that does not compile.
compile_modules() {
    find "$1/lib" -name '*.py' -print0 | xargs -0 -n 200 -P "$(nproc)" "$1/bin/python" -W ignore -m compileall -qq || true
}

pip_install() {
    local venv=$1
    shift
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps "$@" >&2 ||
        fail "pip failed. Behind a proxy or with a mirror, put https_proxy=URL or PIP_INDEX_URL=URL after sudo."
}

# install_hullbox: puts this checkout's code in /opt/hullbox, and `hullbox` on every user's PATH.
install_hullbox() {
    local venv=/opt/hullbox/venv source
    mkdir -p /opt/hullbox
    exec 9>/opt/hullbox/lock
    flock --wait 3600 9 || fail "Another install has held /opt/hullbox/lock for an hour."
    ensure_venv "$venv" "$root/requirements.lock"
    source=$(cd "$root" && find pyproject.toml core compat -name __pycache__ -prune -o -type f -print0 |
        sort -z | xargs -0 sha256sum | sha256sum)
    if [ "$source" != "$(cat "$venv/installed.source" 2>/dev/null)" ]; then
        echo "Installing Hullbox ..." >&2
        pip_install "$venv" --no-build-isolation --force-reinstall "$root"
        echo "$source" >"$venv/installed.source"
    fi
    mkdir -p /usr/local/bin
    ln -sfn "$venv/bin/hullbox" /usr/local/bin/hullbox
    exec 9>&-
}

# Set-up would install these programs' packages by itself, but can build nothing until it has them.
missing_build_tools() {
    local pair
    for pair in apt-ftparchive:apt-utils depmod:kmod mkfs.ext4:e2fsprogs mmdebstrap:mmdebstrap mount:mount zstd:zstd; do
        command -v "${pair%:*}" >/dev/null || echo "${pair#*:}"
    done
}

# install_hullbox_and_build_tools: does what install_hullbox does, and has apt work while pip does.
install_hullbox_and_build_tools() {
    local tools
    mapfile -t tools < <(missing_build_tools)
    if [ ${#tools[@]} = 0 ] || ! has_apt; then
        install_hullbox
        return
    fi
    usable_python >/dev/null || install_python
    # Nothing passes through this pipe. Unlike `&`, it lets Ctrl+C reach both sides, and it waits for both.
    apt_install "${tools[@]}" | install_hullbox
}
