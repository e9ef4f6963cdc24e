# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds, installs and removes mana_ib.ko.

output() {
	realpath --canonicalize-missing "${OUTPUT:-$TOP/build/$(release)}"
}

installed_module() {
	echo "/lib/modules/$(release)/updates/mana_ib.ko"
}

# The copy of this script in a binary package comes without the driver's source.
has_driver_source() {
	[ -f "$TOP/Kbuild" ]
}

# A hash of the build's inputs. With it `sudo make install` sees that a user's build is current,
# without that user's compiler or cache.
fingerprint() {
	(cd "$TOP" && find Kbuild src gdma/src -type f -print0 | sort -z | xargs -0 sha256sum) |
		cat - "$KDIR"/{.config,include/generated/*.h} "$(common_headers)"/include/net/mana/*.h |
		sha256sum
}

is_built() {
	fingerprint | cmp --silent - "$(output)/fingerprint"
}

prepare() {
	has_driver_source ||
		problem "this mana-ib is from a binary package, which has no source" "run make in a clone"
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
	local tree
	[[ $TOP$(output) != *[[:space:]:]* ]] ||
		problem "the kernel cannot build in a path with a space or a colon" "move $TOP"
	tree=$(prepare)
	compile "$tree"
}

# Builds the module against the kernel tree $1.
compile() {
	local output
	output=$(output)
	mkdir -p "$output"
	rm -f "$output/fingerprint"
	# verify_module explains a missing symbol better than modpost does.
	kernel_make -C "$KDIR" "O=$1" "M=$TOP" "MO=$output" KBUILD_MODPOST_WARN=1 modules
	verify_module "$output/mana_ib.ko"
	fingerprint >"$output/fingerprint"
	progress "built $output/mana_ib.ko"
}

require_root() {
	[ "$EUID" = 0 ] || problem "only root can $1 the module" "sudo make $1"
}

require_no_package() {
	! compgen -G "/lib/modules/$(release)/updates/dkms/mana_ib.ko*" >/dev/null ||
		problem "DKMS has installed mana_ib for Linux $(release)" "sudo apt-get remove mana-ib-dkms"
	[ ! -e "$(packaged_module)" ] ||
		problem "a package has installed mana_ib for Linux $(release)" \
			"sudo apt-get remove $(binary_package)"
}

# Writes the module to $1 as it is installed: checked, without debug information, and signed.
finish_module() {
	is_built || build
	verify_module "$(output)/mana_ib.ko"
	"$(kernel_binutils_prefix)strip" --strip-debug -o "$1" "$(output)/mana_ib.ko"
	sign "$1"
}

install_module() {
	local staged
	require_root install
	check_kernel_config >/dev/null
	check_signing_key
	[ -d "/lib/modules/$(release)/kernel" ] ||
		problem "Linux $(release) is not installed" "sudo apt-get install linux-image-$(release)"
	require_no_package

	staged=$(mktemp)
	# shellcheck disable=SC2064 # the variable is local
	trap "rm -f '$staged'" EXIT
	finish_module "$staged"
	install -D --mode=644 "$staged" "$(installed_module)"
	depmod "$(release)"
	progress "installed $(installed_module)"
	# An untrusted key is only a warning, because enrolling it takes a reboot.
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
	else
		require_no_package
		progress "nothing is installed for Linux $(release)"
	fi
}

# Not `modprobe -r`, which would unload the network driver too.
explain_reload() {
	if [ -d /sys/module/mana_ib ] && [ "$(release)" = "$(uname -r)" ]; then
		progress "to switch now: sudo rmmod mana_ib && sudo modprobe mana_ib"
	fi
}
