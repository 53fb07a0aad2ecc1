#!/bin/busybox sh
# The lab's first process. /dev/vda is its system, and /dev/vdb a tar of the checkout and the
# jobs. The kernel's command line sets $job.
set -e
/bin/busybox --install -s /bin
for module in /modules/*.ko; do insmod "$module"; done
mkdir -p /dev /new
mount -t devtmpfs dev /dev
mount -t ext4 -o noatime,noinit_itable,nobarrier /dev/vda /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 -o favordynmods cgroup /new/sys/fs/cgroup
mount -t tmpfs run /new/run
mkdir /dev/shm /dev/pts
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
tar -xf /dev/vdb -C /new
ip link set lo up
hostname localhost
cp /bin/busybox /new/busybox
mount --move /dev /new/dev
# The shell stays as process 1, and so reaps orphans.
exec switch_root /new /bin/bash -c '
    { /bin/bash /job$job </dev/null 2>&1; echo $? >/run/status; } > >(cat >/dev/vport2p1; touch /run/sent)
    for _ in {1..50}; do [ -e /run/sent ] || sleep 0.1; done
    sync
    cat /run/status >/dev/vport2p2
    /busybox reboot -f'
