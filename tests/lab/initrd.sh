#!/busybox sh
# shellcheck shell=dash
# The lab VM's first process: makes a root of the host's files, runs the job in it, and ends the VM.
set -eu

/busybox mkdir /bin /share /upper
/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*/*.ko; do
    insmod "$module"
done

mount -t virtiofs host /share
mount -t tmpfs upper /upper
mkdir /upper/data /upper/work
mount -t overlay -o lowerdir=/share/root,upperdir=/upper/data,workdir=/upper/work root /root
mount --bind /share/reports "/root$(cat /share/job/reports)"
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t cgroup2 -o favordynmods cgroup /root/sys/fs/cgroup
mount -t tmpfs -o mode=755 run /root/run
mkdir /root/run/job /root/run/disk /dev/pts /dev/shm
mount -t btrfs -o noatime /dev/vda /root/run/disk
mount --bind /share/job /root/run/job
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ip link set lo up
stty -onlcr -echo
cp /busybox /root/run/busybox
mount --move /dev /root/dev

# The jailer pivots its root, which the kernel refuses under a mere chroot.
# shellcheck disable=SC2016
exec switch_root /root /bin/sh -c '
    while /run/busybox sleep 10; do echo >/run/job/heartbeat; done &
    { sh /run/job/job </dev/null 2>&1; echo $? >/run/job/status; } | cat
    /run/busybox reboot -f'
