# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What debian/mana-ib-dkms.dkms calls.
#
# If DKMS's build step fails, apt fails to install the kernel. Only dkms.conf can decline a kernel
# without that. So dkms_prepare builds the module while DKMS reads dkms.conf, and DKMS's build step
# only copies the result.

DKMS_OUTPUT=$SYSTEM_CACHE/dkms
DKMS_LOG=$SYSTEM_CACHE/dkms.log

dkms_prepare() {
	local tree
	export OUTPUT=$DKMS_OUTPUT
	[ ! -e "$(installed_module)" ] ||
		problem "\`make install\` has put a module in $(installed_module)" \
			"sudo make uninstall && sudo dpkg-reconfigure mana-ib-dkms"
	check_kernel_config >/dev/null
	! is_built || return 0

	tree=$(prepare)
	progress "building for Linux $(release)"
	rm -rf "$OUTPUT"
	mkdir -p "$OUTPUT"
	# In a process of its own, since `set -e` does not hold on the left of ||.
	"$INSTALLER/mana-ib" dkms-compile "$tree" &>"$DKMS_LOG" ||
		problem "the driver does not build for Linux $(release): see $DKMS_LOG" \
			"install a newer mana-ib-dkms, or attach that log to a bug report"
}

dkms_build() {
	dkms_prepare
	cp "$OUTPUT/mana_ib.ko" .
}
