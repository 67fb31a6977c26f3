#!/usr/bin/env bash
# Runs the log's file tests on ext4 with DAX, and then without, in QEMU with an emulated NVDIMM.
#
#     scripts/check-dax.sh [KERNEL.deb]
#
# It needs Debian on x86-64, with qemu-system-x86, busybox-static and e2fsprogs, and no root. Unless
# it is given a kernel package, it downloads the current one. It is too slow for CI.
# QEMU_ACCEL=kvm makes it faster, where KVM works.
set -euo pipefail
kernel_package=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

for program in qemu-system-x86_64 busybox mke2fs dpkg-deb; do
    if ! command -v "$program" >/dev/null; then
        echo "$program is missing: apt-get install qemu-system-x86 busybox-static e2fsprogs" >&2
        exit 2
    fi
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,modules} "$work/kernel"

if [[ -z $kernel_package ]]; then
    name=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
    (cd "$work" && apt-get download -qq "$name")
    kernel_package=$(echo "$work"/*.deb)
fi
# In the order in which they depend on each other. One that is missing is built into the kernel.
modules=(libnvdimm nd_btt nd_pmem nfit crc16 crc32c_generic mbcache jbd2 ext4)
dpkg-deb --fsys-tarfile "$kernel_package" | tar -x -C "$work/kernel" --exclude='*/drivers/net' \
    --exclude='*/drivers/gpu' --exclude='*/drivers/media' --exclude='*/sound'
for index in "${!modules[@]}"; do
    find "$work/kernel" -name "${modules[index]}.ko*" \
        -execdir sh -c 'cp "$1" "$2-${1#./}"' - {} "$root/modules/$index" \;
done

# Copies a program into the guest, with the libraries that it loads.
add_program() {
    cp "$1" "$root/bin/$2"
    { ldd "$1" 2>/dev/null || true; } | awk '{ for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
        xargs -r cp --parents --target-directory "$root"
}
tests=$(cargo test --locked --package pmwal --test wal --no-run --message-format json |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
add_program "$tests" wal-tests
add_program "$(command -v busybox)" busybox
add_program "$(command -v mke2fs)" make-ext4
cp scripts/dax-init.sh "$root/init"
(cd "$root" && find . | busybox cpio -o -H newc) >"$work/initrd" 2>/dev/null

timeout --foreground 1800 qemu-system-x86_64 -machine pc,nvdimm=on -accel "${QEMU_ACCEL:-tcg}" -cpu max -smp 2 \
    -m 512M,slots=1,maxmem=2G -object memory-backend-ram,id=pmem,size=256M -device nvdimm,memdev=pmem \
    -kernel "$work"/kernel/boot/vmlinuz-* -initrd "$work/initrd" -append "console=ttyS0 quiet panic=-1" \
    -nodefaults -display none -serial stdio -no-reboot </dev/null | tee "$work/console"
grep -q '^check-dax: passed' "$work/console"
