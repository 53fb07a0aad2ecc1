#!/bin/busybox sh
# A VM's first process. /dev/vda is the base image, /dev/vdb the scratch disk, and /dev/vdc the
# action's image if that is another.
set -e
/bin/busybox --install -s /bin
for module in /modules/*.ko; do
    [ ! -e "$module" ] || insmod "$module"
done
mkdir -p /dev /new
mount -t devtmpfs dev /dev
mount -t squashfs -o ro,nosuid,nodev /dev/vda /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup /new/sys/fs/cgroup
mount -t tmpfs -o mode=755 run /new/run
mkdir /new/run/scratch /new/run/image
if [ -e /dev/vdc ]; then
    mount -t squashfs -o ro,nosuid,nodev /dev/vdc /new/run/image
else
    mount --bind /new /new/run/image
fi
mount -t ext4 -o nosuid,nodev,noatime,noinit_itable /dev/vdb /new/run/scratch
rmdir /new/run/scratch/lost+found
cp -a /goldcage /new/run/goldcage
ip link set lo up
hostname sandbox

cd /new/proc/sys
[ ! -e kernel/modules_disabled ] || echo 1 >kernel/modules_disabled
# So that a large allocation ends at the memory limit, as it does in the other runtimes.
echo 1 >vm/overcommit_memory

# The kernel passes MEMORY_MB on from its command line.
cd /new/sys/fs/cgroup
echo +memory +pids >cgroup.subtree_control
mkdir action
echo "${MEMORY_MB}M" >action/memory.max
echo 1 >action/memory.oom.group

cd /
mount --move /dev /new/dev
exec switch_root /new /usr/bin/python3 -E -S /run/goldcage/init.py
