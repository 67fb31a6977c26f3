#!/bin/busybox sh
# The only program of the guest that check-dax.sh boots.
set -eu
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT
mkdir -p /dev /proc /sys /mnt /tmp
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
for module in /modules/*; do insmod "$module"; done

await() {
    for _ in $(seq 100); do
        [ -e "$1" ] && return
        sleep 0.1
    done
    echo "check-dax: $1 did not appear"
    exit 1
}

# A raw namespace cannot do DAX. This is what `ndctl create-namespace --mode fsdax` does.
await /dev/pmem0
cd /sys/bus/nd
claim=$(cat devices/region0/pfn_seed)
echo namespace0.0 >drivers/nd_pmem/unbind
cat /proc/sys/kernel/random/uuid >"devices/$claim/uuid"
echo ram >"devices/$claim/mode"
echo namespace0.0 >"devices/$claim/namespace"
echo "$claim" >drivers/nd_pmem/bind
await /dev/pmem0
make-ext4 -q -F -t ext4 -b 4096 /dev/pmem0

# Mounts with the option $1, and runs the tests that use files. They must see the durability $2.
run_tests() {
    mount -t ext4 -o "$1" /dev/pmem0 /mnt
    echo "check-dax: Linux $(uname -r), $(grep pmem0 /proc/mounts)"
    export PMWAL_TEST_FOLDER=/mnt PMWAL_TEST_DURABILITY="$2"
    wal-tests --color never --nocapture files::an_ordinary_file | grep "durability: $2"
    # The three that are skipped are stress tests, and each takes many minutes under emulation.
    wal-tests --color never api:: files:: golden:: inspect:: kill:: mapped:: threads:: wait:: \
        --skip records_of_every_length --skip a_busy_writer --skip a_follower_sees
    umount /mnt
}
run_tests dax=always map-sync
run_tests dax=never msync
echo "check-dax: passed"
