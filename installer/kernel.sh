# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Facts about the kernel whose headers are in $KDIR, and the tools that built it.

# debian/control names it too.
# shellcheck disable=SC2034 # for the other files
SERIES=7.3

has_headers() {
	[ -f "$KDIR/.config" ] && [ -f "$KDIR/Module.symvers" ] &&
		[ -f "$KDIR/include/generated/utsrelease.h" ]
}

# Without headers, only the path can tell.
release() {
	if has_headers; then
		cut -d'"' -f2 "$KDIR/include/generated/utsrelease.h"
	elif [[ $KDIR =~ ^(/usr)?/lib/modules/([^/]+)/build$ ]]; then
		echo "${BASH_REMATCH[2]}"
	fi
}

config() {
	sed -n "s/^CONFIG_$1=//p" "$KDIR/.config" | tr -d '"'
}

debian_arch() {
	dpkg --print-architecture 2>/dev/null || echo amd64
}

installed_version() {
	dpkg-query --show --showformat='${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
		sed -En '/^(not-installed|config-files) /!s/^[^ ]+ //p' || true
}

# Prints the first of the programs whose --version is $1.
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

# rustup's compiler often hides the distribution's, and Ubuntu's has its version in its name.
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

# Runs make with the kernel's own compilers.
kernel_make() {
	local tools=("CC=$(kernel_cc)" "RUSTC=$(kernel_rustc)" "HOSTRUSTC=$(kernel_rustc)")
	tools+=("BINDGEN=$(kernel_bindgen)")
	[ "$(config LD_IS_LLD)" != y ] || tools+=(LLVM=1)
	make --no-print-directory "-j$(nproc)" "${tools[@]}" "$@"
}
