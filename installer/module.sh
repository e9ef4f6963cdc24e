# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds, installs and removes mana_ib.ko.

output() {
	realpath --canonicalize-missing "${OUTPUT:-$TOP/build/$(release)}"
}

installed_module() {
	echo "/lib/modules/$(release)/updates/mana_ib.ko"
}

# Lets `sudo make install` see that a user's build is current, without that user's compiler or cache.
fingerprint() {
	(cd "$TOP" && find Kbuild src gdma/src -type f -print0 | sort -z | xargs -0 sha256sum) |
		cat - "$KDIR"/{.config,include/generated/*.h} | sha256sum
}

is_built() {
	fingerprint | cmp --silent - "$(output)/fingerprint"
}

prepare() {
	check_buildable >/dev/null
	kernel_tree
}

verify_module() {
	local built_for unknown
	built_for=$(modinfo -F vermagic "$1" | cut -d' ' -f1)
	[ "$built_for" = "$(release)" ] ||
		problem "$1 was built for Linux $built_for, not $(release)" "make clean && make"
	unknown=$(comm -23 <(nm --undefined-only --just-symbols "$1" | sort) \
		<(cut -f2 "$KDIR/Module.symvers" | sort))
	[ -z "$unknown" ] ||
		problem "Linux $(release) lacks symbols that the module needs: $(head -n3 <<<"$unknown" | xargs)" \
			"rm -rf $(output) $(writable_cache) && make; if that fails too, this kernel is not supported"
}

build() {
	local tree output
	output=$(output)
	[[ $TOP$output != *[[:space:]:]* ]] ||
		problem "the kernel cannot build in a path with a space or a colon" "move $TOP"
	tree=$(prepare)
	mkdir -p "$output"
	rm -f "$output/fingerprint"
	# verify_module explains a missing symbol better than modpost does.
	kernel_make -C "$KDIR" "O=$tree" "M=$TOP" "MO=$output" KBUILD_MODPOST_WARN=1 modules
	verify_module "$output/mana_ib.ko"
	fingerprint >"$output/fingerprint"
	progress "built $output/mana_ib.ko"
}

require_root() {
	[ "$EUID" = 0 ] || problem "only root can $1 the module" "sudo make $1"
}

dkms_has_module() {
	compgen -G "/lib/modules/$(release)/updates/dkms/mana_ib.ko*" >/dev/null
}

install_module() {
	local staged
	require_root install
	check_kernel >/dev/null
	check_signing_key
	[ -d "/lib/modules/$(release)/kernel" ] ||
		problem "Linux $(release) is not installed" "sudo apt-get install linux-image-$(release)"
	! dkms_has_module ||
		problem "DKMS has installed mana_ib for Linux $(release)" "sudo apt-get remove mana-ib-dkms"
	is_built || build
	verify_module "$(output)/mana_ib.ko"

	staged=$(mktemp)
	# shellcheck disable=SC2064 # the variable is local
	trap "rm -f '$staged'" EXIT
	strip --strip-debug -o "$staged" "$(output)/mana_ib.ko"
	sign "$staged"
	install -D --mode=644 "$staged" "$(installed_module)"
	depmod "$(release)"
	progress "installed $(installed_module)"
	# A key is enrolled during a reboot, so one that is not trusted yet is no reason to stop.
	check_signing >/dev/null || true
	explain_reload
}

uninstall_module() {
	require_root uninstall
	[ -n "$(release)" ] || check_headers
	if [ -e "$(installed_module)" ]; then
		rm "$(installed_module)"
		depmod "$(release)"
		progress "removed $(installed_module)"
		explain_reload
	elif dkms_has_module; then
		problem "DKMS has installed mana_ib for Linux $(release)" "sudo apt-get remove mana-ib-dkms"
	else
		progress "nothing is installed for Linux $(release)"
	fi
}

# Not `modprobe -r`, which would unload the network driver too.
explain_reload() {
	if [ -d /sys/module/mana_ib ] && [ "$(release)" = "$(uname -r)" ]; then
		progress "to switch now: sudo rmmod mana_ib && sudo modprobe mana_ib"
	fi
}
