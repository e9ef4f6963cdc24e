# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# `selftest`, which runs the program of selftest/ and then rping. A binary package has that program
# compiled. Otherwise it is compiled on first use, and kept in the cache.

packaged_selftest() {
	echo "/usr/libexec/$1/mana-selftest"
}

# Compiles the program to $1. Further arguments are for rustc.
compile_selftest() {
	local rustc
	rustc=$(kernel_rustc 2>/dev/null) || rustc=$(command -v "${RUSTC:-rustc}") ||
		problem "the selftest has to be compiled, and there is no ${RUSTC:-rustc}" \
			"sudo apt-get install rustc" || return
	progress "compiling the selftest"
	(cd "$TOP" && "$rustc" --edition=2021 --crate-name=mana_selftest -Copt-level=1 -Cpanic=abort \
		-Cstrip=symbols "${@:2}" -o "$1" selftest/src/main.rs) ||
		problem "$rustc cannot compile the selftest" \
			"set RUSTC to a rustc of 1.85 or later, with the standard library for the kernel's architecture"
}

# Prints the program's path.
selftest_program() {
	local hash program
	if [ -n "${MANA_IB_SELFTEST:-}" ]; then
		realpath --canonicalize-existing -- "$MANA_IB_SELFTEST"
	elif ! has_driver_source; then
		# A binary package has this script in a folder of the package's name.
		packaged_selftest "${TOP##*/}"
	else
		hash=$(cd "$TOP" && find selftest/src -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
		program=$(writable_cache)/selftest-${hash::10}
		if [ ! -x "$program" ]; then
			mkdir -p "$(writable_cache)"
			compile_selftest "$program-$$"
			mv "$program-$$" "$program"
		fi
		echo "$program"
	fi
}

# rdma_cm connects through the kernel's GSI QP, which no process can post to. $1 is the device.
check_rdma_cm() {
	local output
	output=$(loopback_rping "$1" 2>&1) || true
	case $output in
	"not run: "*) echo "skipped: rdma_cm: ${output#not run: }" ;;
	*"$PINGS of $PINGS pings"*) ok "rdma_cm: ${output##*$'\n'}" ;;
	*)
		echo "problem: rdma_cm: $output"
		return 1
		;;
	esac
}

selftest() {
	local argument program previous='' device='' wants_help='' file_is_stdout=''
	for argument; do
		[ "$previous" != --device ] || device=$argument
		case $argument in
		-h | --help) wants_help=1 ;;
		-) file_is_stdout=1 ;;
		esac
		previous=$argument
	done
	[[ $EUID = 0 || $wants_help ]] ||
		problem "only root can pin the selftest's memory and read debugfs" "run this again with sudo"
	program=$(selftest_program)
	# A failure ends the script, since rping would add only its own time-outs.
	"$program" "$@"
	[ -z "$file_is_stdout" ] || exec >&2
	[ -n "$wants_help" ] || check_rdma_cm "$device"
}
