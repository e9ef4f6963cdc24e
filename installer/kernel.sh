# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Facts about the kernel whose headers are in $KDIR, and the tools that built it.

has_headers() {
	[ -f "$KDIR/.config" ] && [ -f "$KDIR/Module.symvers" ] &&
		[ -f "$KDIR/include/generated/utsrelease.h" ]
}

# Prints the kernel's `uname -r`. Without headers, it is taken from the path of $KDIR.
release() {
	if has_headers; then
		cut -d'"' -f2 "$KDIR/include/generated/utsrelease.h"
	elif [[ $KDIR =~ ^(/usr)?/lib/modules/([^/]+)/build$ ]]; then
		echo "${BASH_REMATCH[2]}"
	fi
}

config_file() {
	if has_headers; then
		echo "$KDIR/.config"
	else
		echo "/boot/config-$(release)"
	fi
}

config() {
	sed -n "s/^CONFIG_$1=//p" "$(config_file)" | tr -d '"'
}

# Prints the folder with include/linux. Debian keeps it in a package that all flavours share.
common_headers() {
	dirname "$(sed -n 's/^include //p' "$KDIR/Makefile" | grep -x '/.*/Makefile' ||
		echo "$KDIR/Makefile")"
}

debian_arch() {
	dpkg --print-architecture 2>/dev/null || echo amd64
}

installed_version() {
	dpkg-query --show --showformat='${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
		sed -En '/^(not-installed|config-files) /!s/^[^ ]+ //p' || true
}

# Prints the Debian version of the kernel's packages, or nothing if dpkg did not install them.
kernel_package_version() {
	installed_version "linux-headers-$(release)"
}

# Prints the first of the programs $2... whose --version is $1.
program_of_version() {
	local program
	for program in "${@:2}"; do
		if [ "$("$program" --version 2>/dev/null)" = "$1" ]; then
			command -v "$program"
			return
		fi
	done
	return 1
}

# rustup's rustc often comes before the distribution's on PATH. Ubuntu's is named rustc-VERSION.
kernel_rustc() {
	local candidates=(rustc /usr/bin/rustc /usr/bin/rustc-[0-9]*)
	program_of_version "$(config RUSTC_VERSION_TEXT)" "${RUSTC:-${candidates[@]}}"
}

kernel_bindgen() {
	local candidates=(bindgen /usr/bin/bindgen /usr/bin/bindgen-[0-9]*)
	program_of_version "$(config BINDGEN_VERSION_TEXT)" "${BINDGEN:-${candidates[@]}}"
}

kernel_cc() {
	if [ "$(config CC_IS_CLANG)" = y ]; then
		echo clang
	else
		config CC_VERSION_TEXT | cut -d' ' -f1
	fi
}

# Prints what the names of the kernel's binutils start with, such as "aarch64-linux-gnu-".
kernel_binutils_prefix() {
	kernel_cc | sed -n 's/gcc[^/]*$//p'
}

# Runs make with the kernel's own compilers.
kernel_make() {
	local tools=("CC=$(kernel_cc)" "RUSTC=$(kernel_rustc)" "HOSTRUSTC=$(kernel_rustc)")
	tools+=("BINDGEN=$(kernel_bindgen)")
	[ "$(config LD_IS_LLD)" != y ] || tools+=(LLVM=1)
	make --no-print-directory "-j$(nproc)" "${tools[@]}" "$@"
}
