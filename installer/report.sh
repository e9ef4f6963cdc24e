# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The text of a bug report. It reads only this machine, and sends nothing anywhere.

RPING_PORT=17174
PINGS=10

section() {
	printf '\n== %s\n' "$1"
	"${@:2}" 2>&1 || echo "(failed with status $?)"
}

# Runs a program that a broken device could hang.
with_timeout() {
	timeout --kill-after=5 30 "$@"
}

versions() {
	uname -srvm
	grep -s ^PRETTY_NAME= /etc/os-release
	grep -s . /sys/class/dmi/id/{sys_vendor,product_name,bios_version}
	echo "page size $(getconf PAGESIZE), $(nproc) CPUs"
	git -C "$TOP" describe --always --dirty 2>/dev/null
	dpkg-query --show 2>/dev/null |
		grep -E '^(mana-ib|dkms|linux-(headers|image|source)|rustc|rdma-core|ibverbs|librdmacm|dpdk)'
	grep -s . /sys/module/mana_ib/{version,srcversion,taint} || true
}

parameters() {
	echo "options for modprobe: $(module_options | paste -sd' ')"
	# With nullglob, grep would read its input if the module shows no parameters.
	grep -s . /dev/null /sys/module/mana_ib/parameters/* || true
}

features_and_limits() {
	local nic
	for nic in $(mana_nics); do
		echo "${nic##*/}:"
		cat "$(adapter_caps_file "$nic")" 2>/dev/null ||
			echo "not known: this needs root, debugfs, and the Rust driver on an RDMA function"
	done
}

# udev renames RDMA devices, so MANA's are found by their PCI driver.
mana_devices() {
	local device
	for device in /sys/class/infiniband/*; do
		[[ $(readlink "$device/device/driver") != */mana ]] || echo "$device"
	done
}

# Prints an IPv4 address that has a GID on an active port: of the device $1, or else of any.
rdma_address() {
	local device port hex
	for device in $(mana_devices); do
		[[ -z $1 || $1 = "${device##*/}" ]] || continue
		for port in "$device"/ports/*; do
			grep -qs 'ACTIVE$' "$port/state" || continue
			hex=$(grep -shE '^(0000:){5}ffff:' /dev/null "$port"/gids/* | head -n1 | tr -d :) || true
			if [ -n "$hex" ]; then
				printf '%d.%d.%d.%d\n' "0x${hex:24:2}" "0x${hex:26:2}" "0x${hex:28:2}" "0x${hex:30:2}"
				return
			fi
		done
	done
	return 1
}

# Pings through the device $1, or through any if that is empty.
loopback_rping() {
	local address options server pings
	if ! address=$(rdma_address "$1"); then
		echo "not run: no active port of ${1:-a MANA device} has a GID for an IPv4 address"
		return
	fi
	if ! command -v rping >/dev/null || ! command -v rdma >/dev/null; then
		echo "not run: sudo apt-get install rdmacm-utils iproute2"
		return
	fi
	options=(-a "$address" -p "$RPING_PORT" -C "$PINGS" -V)
	with_timeout rping -s "${options[@]}" &
	server=$!
	until with_timeout rdma resource show cm_id | grep "LISTEN.*:$RPING_PORT" >/dev/null; do
		kill -0 $server 2>/dev/null || break
		sleep 0.2
	done
	# rping can end early with status 0, so count the pings that it compared.
	pings=$(with_timeout rping -c -v "${options[@]}" | grep -c '^ping data')
	wait $server
	echo "$pings of $PINGS pings to $address came back"
}

counters() {
	local device
	for device in $(mana_devices); do
		grep -rs . "$device"/{hw_counters,ports/*/hw_counters}
	done
	return 0
}

report() {
	echo "mana_ib report, $(date --utc +'%F %T') UTC"
	[ "$EUID" = 0 ] || echo "Not run as root, so the kernel log may be missing."
	section Versions versions
	section Doctor doctor
	section modinfo modinfo mana_ib
	section "Module parameters" parameters
	section "Features and limits" features_and_limits
	section "Network devices" ip -brief address
	section "RDMA links" with_timeout rdma link show
	section ibv_devinfo with_timeout ibv_devinfo -v
	section "Loopback rping" loopback_rping ''
	section Counters counters
	section "Kernel log" dmesg
}
