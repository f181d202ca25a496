#!/bin/sh
# The step of deploy/Containerfile that builds the guest's kernel and disks, and fetches Firecracker.
# Its arguments name the built-in templates to build besides `base`.
set -eu

for name; do
    shift
    set -- "$@" --template "$name"
done
hullbox setup --yes --vmm qemu "$@"
hullbox setup --yes --vmm firecracker --download-only

cd /var/cache
rm -rf hullbox/downloads/debian-* hullbox/downloads/wheels-* hullbox/downloads/npm-* /var/lib/apt/lists/*
apt-get clean
# The disks are sparse, which an image's layers cannot be, so they travel in an archive.
tar --create --sparse --zstd --remove-files --file /opt/hullbox/cache.tar.zst hullbox
