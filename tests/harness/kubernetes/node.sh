#!/usr/bin/env bash
# Runs a Kubernetes node in new mount, pid, cgroup, IPC and UTS namespaces. It ends when any of its programs does.
# It starts in the node's directory, which has the files that node.py writes.
set -euo pipefail

# The node can write only to its own directory. Its mounts must be shared for the kubelet, but only among themselves.
mount --bind "$PWD" "$PWD"
cd "$PWD"
mkdir -p var/lib var/log var/tmp dev tunables
mount --bind var/lib /var/lib
mount --bind var/log /var/log
mount --bind var/tmp /tmp
mount -t tmpfs -o mode=755 run /run
mount -o remount,bind,ro /

# As on a Kind node, /dev is a copy that never gets new devices. This one does not have a single loop device.
mount -t tmpfs -o mode=755 dev dev
cp --archive --parents /dev/{null,zero,full,random,urandom,tty,kmsg,loop-control,net/tun,fd,stdin,stdout,stderr} .
mkdir dev/shm dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount --move dev /dev

umount --lazy /sys
mount -t sysfs sysfs /sys
mount -o remount,bind,ro /sys
mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
while read -r path kind options; do
    mkdir -p "$path"
    mount -t "$kind" -o "$options" cgroup "$path"
done <cgroup-mounts
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    # With cgroups v2, the node's root must be empty before the kubelet can enable controllers in it.
    mkdir /sys/fs/cgroup/init
    for pid in 1 $$; do echo "$pid" >/sys/fs/cgroup/init/cgroup.procs; done
fi

# Only the network's tunables belong to the node. The kubelet insists on setting these others, and gets plain files.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$name" >"tunables/${name##*/}"
    mount --bind "tunables/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /

start() {
    "$@" >"$1.log" 2>&1 &
}

start containerd --config containerd.toml
start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --root-ca-file roots.pem --flex-volume-plugin-dir /var/lib/flex-volumes
start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0
start coredns -conf Corefile
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 %1
    sleep 0.1
done
ctr --namespace k8s.io images import --index-name "$PAUSE_IMAGE" pause.tar
ctr --namespace k8s.io images import hullbox.tar
start kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --hostname-override "$NODE_NAME" --node-ip "$NODE_ADDRESS"
start kube-proxy --config kube-proxy.json
wait -n
