# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The checks of `doctor`. Each prints what it found, or a problem and its cure.
#
# A build runs the same ones first, so that it stops with the same words.

ok() {
	echo "     ok: $*"
}

supported_kernel_cure() {
	echo "sudo apt-get install -t trixie-backports linux-{image,headers}-cloud-$(debian_arch)," \
		"if that is $SERIES, and reboot"
}

check_version() {
	case $(release) in
	"") ;;
	"$SERIES" | "$SERIES"[!0-9]*) ok "Linux $(release)" ;;
	*) problem "Linux $(release) is not supported, only $SERIES" "$(supported_kernel_cure)" ;;
	esac
}

check_headers() {
	if has_headers; then
		ok "headers in $KDIR"
	elif [ -n "$(release)" ]; then
		problem "there are no kernel headers in $KDIR" "sudo apt-get install linux-headers-$(release)"
	else
		problem "there are no kernel headers in $KDIR" "set KDIR=/lib/modules/RELEASE/build"
	fi
}

check_config() {
	local option
	for option in RUST MICROSOFT_MANA INFINIBAND_USER_ACCESS; do
		[ -n "$(config $option)" ] ||
			problem "Linux $(release) was built without CONFIG_$option" "$(supported_kernel_cure)" ||
			return
	done
	[ "$(config MANA_INFINIBAND)" != y ] ||
		problem "Linux $(release) has the C driver built in" "$(supported_kernel_cure)" || return
	ok "CONFIG_RUST, mana.ko and user verbs"
}

# Prints a command that installs version $2 of the packages that follow, if apt has it.
install_exactly() {
	local version
	version=$(apt-cache madison "$2" 2>/dev/null | awk -v v="$1" 'index($3, v) == 1 { print $3; exit }')
	if [ -n "$version" ]; then
		local packages=("${@:2}")
		echo "sudo apt-get install --allow-downgrades ${packages[*]/%/=$version}"
	else
		echo "sudo apt-get update && sudo apt-get install ${*:2}, from the release that has $1"
	fi
}

# Fails for the program $1, whose version should be $2. Further arguments are its packages.
wrong_version() {
	local variable=${1^^} found
	found=$("${!variable:-$1}" --version 2>/dev/null) || found="not installed"
	problem "the kernel needs exactly $2; ${!variable:-$1} is $found" \
		"$(install_exactly "$(cut -d' ' -f2 <<<"$2")" "$1" "${@:3}"); or set $variable to its path"
}

check_rustc() {
	if kernel_rustc >/dev/null; then
		ok "$(config RUSTC_VERSION_TEXT)"
	else
		wrong_version rustc "$(config RUSTC_VERSION_TEXT)" libstd-rust-dev rust-src rustfmt
	fi
}

check_bindgen() {
	if kernel_bindgen >/dev/null; then
		ok "$(config BINDGEN_VERSION_TEXT)"
	else
		wrong_version bindgen "$(config BINDGEN_VERSION_TEXT)"
	fi
}

check_tools() {
	local cc tool missing=()
	cc=$(kernel_cc)
	# Each with its package.
	for tool in "$cc:${cc#*-linux-gnu-}" make:make modinfo:kmod nm:binutils rustfmt:rustfmt xz:xz-utils; do
		command -v "${tool%:*}" >/dev/null || missing+=("${tool#*:}")
	done
	[ ${#missing[@]} = 0 ] ||
		problem "tools are missing: ${missing[*]}" "sudo apt-get install ${missing[*]}" || return
	ok "$cc and the other tools"
}

check_source() {
	if ships_metadata; then
		ok "Rust metadata, from the distribution"
	elif cached_tree >/dev/null; then
		ok "Rust metadata in $(cached_tree)"
	elif [ -L "$KDIR/rust" ]; then
		problem "$KDIR/rust leads nowhere" "sudo apt-get install linux-lib-rust-$(release)"
	else
		check_kernel_source && check_rust_source
	fi
}

check_kernel_source() {
	local lack
	lack="Linux $(release) comes without Rust metadata, and"
	if local_source >/dev/null; then
		ok "kernel source in $(local_source)"
	elif apt_offers_source; then
		ok "kernel source to be downloaded, $SOURCE_PACKAGE=$(source_version)"
	elif [ -z "${LINUX_SOURCE:-}" ] && [ -n "$(source_version)" ]; then
		problem "$lack apt has no $SOURCE_PACKAGE of version $(source_version)" \
			"sudo apt-get update; if Debian has dropped that version, upgrade the kernel or set LINUX_SOURCE"
	else
		problem "$lack its source is not ${LINUX_SOURCE:+in }${LINUX_SOURCE:-known}" \
			"set LINUX_SOURCE to the tree or tarball that this kernel was built from"
	fi
}

check_rust_source() {
	local rustc library
	# Without the compiler, its own cure brings this too.
	rustc=$(kernel_rustc) || return 0
	library=${RUST_LIB_SRC:-$("$rustc" --print sysroot)/lib/rustlib/src/rust/library}
	[ -f "$library/core/src/lib.rs" ] ||
		problem "the source of Rust's core library is not in $library" \
			"$(install_exactly "$("$rustc" --version | cut -d' ' -f2)" rust-src)"
}

check_signing_key() {
	if [ -n "${SIGN_KEY:-}${SIGN_CERT:-}" ]; then
		{ [[ ${SIGN_KEY:-} && ${SIGN_CERT:-} ]] && has_signing_key; } ||
			problem "SIGN_KEY and SIGN_CERT do not both name a file" \
				"set SIGN_KEY to a PEM private key, and SIGN_CERT to its DER certificate"
	elif signatures_required && ! has_signing_key; then
		problem "the kernel loads only signed modules, and there is no key in $(signing_key)" \
			"sudo apt-get install dkms openssl && sudo dkms generate_mok; or set SIGN_KEY and SIGN_CERT"
	fi
}

check_signing() {
	if ! signatures_required; then
		check_signing_key && ok "the kernel needs no signature"
	elif [ "$EUID" != 0 ]; then
		problem "the kernel loads only signed modules, and only root sees which keys it trusts" \
			"run this again with sudo"
	else
		check_signing_key || return
		key_is_trusted ||
			problem "the kernel loads only signed modules, and does not trust $(signing_certificate)" \
				"sudo mokutil --import $(signing_certificate), then reboot and confirm on the console" ||
			return
		ok "the kernel trusts $(signing_certificate)"
	fi
}

# Only ours has a version.
driver_name() {
	if [ -n "$1" ]; then
		echo "the Rust driver $1"
	else
		echo "the kernel's C driver"
	fi
}

check_driver() {
	local file next loaded
	if file=$(modinfo -k "$(release)" -F filename mana_ib 2>/dev/null); then
		next=$(driver_name "$(modinfo -F version "$file")")
		ok "modprobe picks $next, $file"
	fi
	if [ ! -d /sys/module/mana_ib ]; then
		ok "no mana_ib is loaded"
		return
	fi
	loaded=$(driver_name "$(cat /sys/module/mana_ib/version 2>/dev/null)")
	if [ "$(release)" = "$(uname -r)" ] && [ "${next:-$loaded}" != "$loaded" ]; then
		problem "$loaded is loaded, not the one that is installed" \
			"sudo rmmod mana_ib && sudo modprobe mana_ib"
	else
		ok "$loaded is loaded"
	fi
}

check_kernel() {
	check_version && check_headers && check_config
}

check_buildable() {
	local check status=0
	check_kernel || return
	for check in check_rustc check_bindgen check_tools check_source; do
		$check || status=1
	done
	return $status
}

doctor() {
	local check status=0
	for check in check_buildable check_signing check_driver; do
		$check 2>&1 || status=1
	done
	return $status
}
