#!/busybox sh
# shellcheck shell=dash
# The guest's first process. It mounts the root disk and the tools drive, then becomes hullbox.guest.init.
set -eu

/busybox mount -t devtmpfs dev /dev

# A kernel of the operator's own finds no modules here, and must have these drivers built in.
for module in "/modules/$(/busybox uname -r)"/*.ko; do
    [ ! -e "$module" ] || /busybox insmod "$module"
done

# Without noinit_itable every sandbox would fill its sparse disk with zeroed inode tables.
/busybox mount -t ext4 -o noinit_itable,discard /dev/vda /root
/busybox mkdir -p /root/.hullbox /root/dev
/busybox mount -t ext4 -o ro /dev/vdb /root/.hullbox
/busybox mount --move /dev /root/dev

exec /busybox switch_root /root /.hullbox/lib/ld-linux-x86-64.so.2 \
    --library-path /.hullbox/lib --inhibit-cache --argv0 /.hullbox/usr/bin/python3 \
    /.hullbox/usr/bin/python3 -I -S -B -X utf8 /.hullbox/init
