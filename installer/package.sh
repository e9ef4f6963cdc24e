# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The binary package: the module for one kernel, the mana-ib command and its selftest.
#
# The packages of several kernels can be installed together. So each has its own copy of the
# command, and update-alternatives picks one. The templates are in debian/binary/.

# A package's name has no capitals and no underscores.
binary_package() {
	echo "mana-ib-modules-$(release)" | tr 'A-Z_' 'a-z-'
}

packaged_module() {
	echo "/usr/lib/modules/$(release)/updates/mana-ib/mana_ib.ko"
}

# The module fits only the very build of the kernel that it was compiled for.
kernel_dependency() {
	local version
	version=$(kernel_package_version)
	[ -z "$version" ] ||
		echo "linux-modules-$(release) (= $version) | linux-image-$(release) (= $version)"
}

kernel_debian_arch() {
	if [ "$(config ARM64)" = y ]; then
		echo arm64
	else
		echo amd64
	fi
}

# Prints rustc's options for a program that runs on the kernel's architecture.
cross_options() {
	if [ "$(kernel_debian_arch)" != "$(debian_arch)" ]; then
		echo "--target=$(kernel_binutils_prefix | cut -d- -f1)-unknown-linux-gnu -Clinker=$(kernel_cc)"
	fi
}

# The selftest needs the C library that it was linked against, or a newer one.
libc_dependency() {
	"$(kernel_binutils_prefix)objdump" --private-headers "$1" | grep -oE 'GLIBC_[0-9.]+' |
		sort --version-sort | sed -n '$s/GLIBC_\(.*\)/libc6 (>= \1)/p'
}

# Copies the template $1 of debian/binary/ to $2.
fill_template() {
	sed "s/#PACKAGE#/$(binary_package)/g; s/#RELEASE#/$(release)/g" "$TOP/debian/binary/$1" >"$2"
}

# Puts the package's files under $1.
stage_binary_package() {
	local own docs selftest
	own=$1/usr/share/$(binary_package)
	docs=$1/usr/share/doc/$(binary_package)
	selftest=$1$(packaged_selftest "$(binary_package)")
	mkdir -p "$own/installer" "$docs" "$(dirname "$1$(packaged_module)")" "$(dirname "$selftest")"

	finish_module "$1$(packaged_module)"
	! can_sign || cp "$(signing_certificate)" "$own/certificate.der"
	cp "$INSTALLER"/* "$own/installer"
	# shellcheck disable=SC2046 # each word is an option
	compile_selftest "$selftest" $(cross_options)
	"$(kernel_binutils_prefix)strip" --remove-section=.comment "$selftest"
	mkdir -p "$1/usr/share/lintian/overrides"
	fill_template lintian-overrides "$1/usr/share/lintian/overrides/$(binary_package)"
	cp "$TOP/debian/copyright" "$docs"
	gzip -9n <"$TOP/debian/changelog" >"$docs/changelog.gz"
	gzip -9n <"$TOP/docs/install.md" >"$docs/install.md.gz"
	gzip -9n <"$TOP/docs/selftest.md" >"$docs/selftest.md.gz"
	gzip -9n <"$TOP/debian/mana-ib.1" >"$own/mana-ib.1.gz"
	find "$1" -type f -exec chmod 644 {} +
	chmod 755 "$own/installer/mana-ib" "$selftest"
}

# Writes $1/DEBIAN, with $2 as a folder for temporary files.
write_control_files() {
	local script
	mkdir "$1/DEBIAN"
	for script in preinst postinst prerm postrm; do
		fill_template $script "$1/DEBIAN/$script"
		chmod 755 "$1/DEBIAN/$script"
	done
	(cd "$1" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
	fill_template control "$2/control"
	dpkg-gencontrol "-c$2/control" "-l$TOP/debian/changelog" "-f$2/files" "-P$1" \
		"-DArchitecture=$(kernel_debian_arch)" "-Vkernel:Depends=$(kernel_dependency)" \
		"-Vlibc:Depends=$(libc_dependency "$1$(packaged_selftest "$(binary_package)")")"
}

build_binary_package() (
	require_tools dpkg-gencontrol:dpkg-dev
	check_kernel_config >/dev/null
	check_named_key
	is_built || build
	can_sign || progress "there is no key, so the module is unsigned: see SIGN_KEY in docs/install.md"

	umask 022
	work=$(mktemp --directory)
	trap 'rm -rf "$work"' EXIT
	stage_binary_package "$work/root"
	write_control_files "$work/root" "$work"
	mkdir -p "$TOP/build"
	rm -f "$TOP/build/$(binary_package)"_*.deb
	dpkg-deb --root-owner-group --build "$work/root" "$TOP/build" >/dev/null
	progress "built $(echo "$TOP/build/$(binary_package)"_*.deb)"
)
