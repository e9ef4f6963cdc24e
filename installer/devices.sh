# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The checks of `doctor` for the running machine: each NIC, its functions, their RDMA devices, and
# the ports of those.

# The modalias of MANA's virtual function, and those of its physical ones.
MANA_MODALIAS='^pci:v00001414d000000(BA|B9|C1)'
LOG_LINES=4

mana_nics() {
	local nic
	for nic in /sys/bus/pci/devices/*; do
		! grep -qsE "$MANA_MODALIAS" "$nic/modalias" || echo "$nic"
	done
}

# Prints the Rust driver's file for the NIC $1. The C driver has none.
adapter_caps_file() {
	echo "/sys/kernel/debug/mana_ib-${1##*/}/adapter_caps"
}

# Prints the options that the next modprobe gives, including those of the kernel's command line.
module_options() {
	modprobe --showconfig 2>/dev/null | sed -n 's/^options mana_ib //p'
}

# Prints the kernel's last errors for the devices named $@, as further lines of a problem.
logged_errors() {
	local log
	if log=$(dmesg --notime --level=err,warn 2>/dev/null); then
		grep -F "$(printf ' %s: \n' "$@")" <<<"$log" | tail -n $LOG_LINES |
			while IFS= read -r line; do printf '\n    log: %s' "$line"; done
	else
		printf '\n    log: only root may read it'
	fi
}

# Prints the RDMA device of the function $2 of the NIC $1. udev renames devices, but only the RNIC
# has GIDs.
rdma_device_of() {
	local device kind
	for device in "$1"/infiniband/*; do
		kind=eth
		[ ! -e "$device/ports/1/gids/0" ] || kind=rdma
		if [[ $2 = mana.$kind.* ]]; then
			echo "$device"
			return
		fi
	done
	return 1
}

# Prints the folder of the netdev of port $2 of the NIC $1. Netdevs count their ports from 0.
netdev_of() {
	local netdev
	for netdev in "$1"/net/*; do
		[ "$(<"$netdev/dev_port")" != $(($2 - 1)) ] || echo "$netdev"
	done
}

# Checks port $3 of the RDMA device $2 of the NIC $1.
check_port() {
	local port="port $3 of ${2##*/}" netdev iff_up=1
	netdev=$(netdev_of "$1" "$3")
	if grep -qs ACTIVE "$2/ports/$3/state"; then
		ok "$port is active"
	elif [ -z "$netdev" ]; then
		problem "$port is down, and its netdev is not in this network namespace" \
			"run this again in the netdev's namespace"
	elif (($(<"$netdev/flags") & iff_up)); then
		problem "$port is down, because ${netdev##*/} has no link" \
			"only the host can bring it back; if it does not, stop the VM and start it again"
	else
		problem "$port is down, because ${netdev##*/} is set down" \
			"sudo ip link set ${netdev##*/} up, unless DPDK is using it"
	fi
}

# Checks the auxiliary device named $2 of the NIC $1.
check_function() {
	local device port status=0
	if [ ! -d /sys/module/mana_ib ]; then
		problem "$2 has no driver, because mana_ib is not loaded" "sudo modprobe mana_ib"
	elif [ ! -e "$1/$2/driver" ]; then
		problem "$2 has no driver: the probe failed, or it was unbound$(logged_errors "${1##*/}" "$2")" \
			"echo $2 | sudo tee /sys/bus/auxiliary/drivers_probe; if it fails again, report it"
	elif ! device=$(rdma_device_of "$1" "$2"); then
		problem "$2 is bound, but has no RDMA device in this network namespace" \
			"run this again in the namespace that the device was moved to, or after the NIC's reset"
	else
		ok "$2 is bound, as ${device##*/}"
		for port in "$device"/ports/*; do
			check_port "$1" "$device" "${port##*/}" || status=1
		done
		return $status
	fi
}

check_kernel_rc() {
	local state wanted wanted_state
	state=$(sed -n 's/^kernel_rc: //p' "$(adapter_caps_file "$1")" 2>/dev/null) || return 0
	wanted=$(module_options | grep -oE '\bkernel[_-]rc(=\S*)?' | tail -n1)
	case $wanted in
	"") wanted_state=$state ;;
	*=[0nNfF]* | *=[oO][fF]*) wanted_state=off ;;
	*) wanted_state=on ;;
	esac
	if [[ $state = "$wanted_state"* ]]; then
		ok "kernel RC is $state"
	elif [[ $state = *firmware* ]]; then
		problem "modprobe has $wanted, but kernel RC is $state" \
			"use a VM whose firmware has those features, or remove the option"
	else
		problem "modprobe has $wanted, but mana_ib was loaded without it" \
			"sudo rmmod mana_ib && sudo modprobe mana_ib"
	fi
}

check_nic() {
	local function address=${1##*/} status=0
	local functions=("$1"/mana.rdma.* "$1"/mana.eth.*)
	if [ ! -e "$1/driver" ] && [ ! -d /sys/module/mana ]; then
		problem "the NIC $address has no driver, because mana.ko is not loaded" "sudo modprobe mana"
		return
	elif [ ${#functions[@]} = 0 ]; then
		problem "mana.ko has not set up the NIC $address$(logged_errors "$address")" \
			"echo $address | sudo tee /sys/bus/pci/drivers_probe; if it fails again, restart the VM"
		return
	fi
	[[ ${functions[0]} = */mana.rdma.* ]] ||
		ok "the NIC $address offers no RDMA function, so it serves only raw packets"
	for function in "${functions[@]}"; do
		check_function "$1" "${function##*/}" || status=1
	done
	check_kernel_rc "$1" && return $status
}

check_nics() {
	local nic nics status=0
	# The devices say nothing about another kernel.
	[ "$(release)" = "$(uname -r)" ] || return 0
	nics=$(mana_nics)
	[ -n "$nics" ] || ok "this machine has no MANA NIC"
	for nic in $nics; do
		check_nic "$nic" || status=1
	done
	return $status
}
