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
		"and reboot"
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
	ok "Linux $(release) has CONFIG_RUST, mana.ko and user verbs"
}

# Prints a command that installs the packages $2... in upstream version $1, if apt has it.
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

# Each argument is PROGRAM:PACKAGE.
require_tools() {
	local tool missing=()
	for tool in "$@"; do
		command -v "${tool%:*}" >/dev/null || missing+=("${tool#*:}")
	done
	[ ${#missing[@]} = 0 ] ||
		problem "tools are missing: ${missing[*]}" "sudo apt-get install ${missing[*]}"
}

check_c_tools() {
	local cc
	cc=$(kernel_cc)
	require_tools "$cc:${cc#*-linux-gnu-}" make:make modinfo:kmod nm:binutils pahole:pahole \
		xz:xz-utils && ok "$cc and the other tools"
}

check_rustfmt() {
	require_tools rustfmt:rustfmt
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
	local cause
	cause="Linux $(release) comes without Rust metadata, and"
	if local_source >/dev/null; then
		ok "kernel source in $(local_source)"
	elif apt_offers_source; then
		ok "kernel source to be downloaded, $(source_package)=$(kernel_package_version)"
	elif [ -z "${LINUX_SOURCE:-}" ] && [ -n "$(kernel_package_version)" ]; then
		problem "$cause apt has no $(source_package) of version $(kernel_package_version)" \
			"sudo apt-get update; if Debian has dropped that version, upgrade the kernel or set LINUX_SOURCE"
	else
		problem "$cause its source is not ${LINUX_SOURCE:+in }${LINUX_SOURCE:-known}" \
			"set LINUX_SOURCE to the tree or tarball that this kernel was built from"
	fi
}

check_rust_source() {
	local rustc library
	# If rustc is missing, check_rustc's cure installs rust-src too.
	rustc=$(kernel_rustc) || return 0
	library=${RUST_LIB_SRC:-$("$rustc" --print sysroot)/lib/rustlib/src/rust/library}
	[ -f "$library/core/src/lib.rs" ] ||
		problem "the source of Rust's core library is not in $library" \
			"$(install_exactly "$("$rustc" --version | cut -d' ' -f2)" rust-src)"
}

check_named_key() {
	[ -z "${SIGN_KEY:-}${SIGN_CERT:-}" ] ||
		{ [[ ${SIGN_KEY:-} && ${SIGN_CERT:-} ]] && has_signing_key; } ||
		problem "SIGN_KEY and SIGN_CERT do not both name a file" \
			"set SIGN_KEY to a PEM private key, and SIGN_CERT to its DER certificate"
}

check_signing_key() {
	check_named_key || return
	if signatures_required && ! has_signing_key; then
		problem "the kernel loads only signed modules, and there is no key in $(signing_key)" \
			"sudo apt-get install dkms openssl && sudo dkms generate_mok; or set SIGN_KEY and SIGN_CERT"
	fi
}

check_certificate() {
	if [ "$EUID" != 0 ]; then
		problem "the kernel loads only signed modules, and only root sees which keys it trusts" \
			"run this again with sudo"
	elif is_trusted "$1"; then
		ok "the kernel trusts $1"
	else
		problem "the kernel loads only signed modules, and does not trust $1" \
			"sudo mokutil --import $1, then reboot and confirm on the console"
	fi
}

check_signing() {
	if ! signatures_required; then
		check_signing_key && ok "the kernel needs no signature"
	else
		# Only root can see the key.
		{ [ "$EUID" != 0 ] || check_signing_key; } && check_certificate "$(signing_certificate)"
	fi
}

# Takes the place of the checks for a build where the module comes from a binary package.
check_binary_package() {
	local certificate
	certificate=/usr/share/$(binary_package)/certificate.der
	[ -e "$(packaged_module)" ] ||
		problem "$(binary_package) is not installed, so Linux $(release) has the C driver" \
			"run \`make deb-binary\` for this kernel on a build machine, and install the result" ||
		return
	ok "the module comes from $(binary_package)"
	if ! signatures_required; then
		ok "the kernel needs no signature"
	elif [ -f "$certificate" ]; then
		check_certificate "$certificate"
	else
		problem "the kernel loads only signed modules, and that of $(binary_package) is unsigned" \
			"build the package again, with SIGN_KEY and SIGN_CERT"
	fi
}

# Names the driver whose module version is $1. The C driver has none.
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

check_kernel_config() {
	# The configuration comes first, so that nobody installs headers for a kernel without Rust.
	{ [ ! -r "$(config_file)" ] || check_config; } && check_headers
}

# Decides whether the driver accepts the kernel.
check_kernel() {
	check_kernel_config && check_c_tools && check_interfaces
}

check_buildable() {
	local check status=0
	check_kernel || return
	for check in check_rustc check_bindgen check_rustfmt check_source; do
		$check || status=1
	done
	return $status
}

doctor() {
	local check checks=(check_buildable check_signing) status=0
	if [ -e "$(packaged_module)" ] || ! has_driver_source; then
		checks=(check_binary_package)
	fi
	for check in "${checks[@]}" check_driver check_nics; do
		$check 2>&1 || status=1
	done
	return $status
}
