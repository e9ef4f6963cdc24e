# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What debian/mana-ib-dkms.dkms calls.
#
# A build that fails under DKMS fails the kernel's own upgrade, and only dkms.conf can decline a
# kernel. So the real build happens while DKMS reads that file, and its own only takes the result.

DKMS_OUTPUT=$SYSTEM_CACHE/dkms
DKMS_LOG=$SYSTEM_CACHE/dkms.log

dkms_prepare() {
	export OUTPUT=$DKMS_OUTPUT
	[ ! -e "$(installed_module)" ] ||
		problem "\`make install\` has put a module in $(installed_module)" \
			"sudo make uninstall && sudo dpkg-reconfigure mana-ib-dkms"
	check_kernel >/dev/null
	! is_built || return 0

	prepare >/dev/null
	progress "building for Linux $(release)"
	rm -rf "$OUTPUT"
	mkdir -p "$OUTPUT"
	# In a process of its own, since `set -e` does not hold on the left of ||.
	"$INSTALLER/mana-ib" build &>"$DKMS_LOG" ||
		problem "the driver does not build for Linux $(release): see $DKMS_LOG" \
			"install a newer mana-ib-dkms, or send that log to its maintainers"
}

dkms_build() {
	dkms_prepare
	cp "$OUTPUT/mana_ib.ko" .
}
