# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernel's Rust metadata, which a Rust module is compiled against.
#
# Debian does not ship it, so it is rebuilt from the kernel's source with the kernel's generated
# headers and compiler. The result is cached in a tree that links to the headers, and modules are
# built against that tree. The test bench prepares its kernels with this file too.

SYSTEM_CACHE=/var/cache/mana_ib-metadata

ships_metadata() {
	[ -f "$KDIR/rust/libkernel.rmeta" ]
}

writable_cache() {
	if [ -n "${MANA_IB_METADATA:-}" ]; then
		realpath --canonicalize-missing "$MANA_IB_METADATA"
	elif [ "$EUID" = 0 ]; then
		echo $SYSTEM_CACHE
	else
		echo "${XDG_CACHE_HOME:-$HOME/.cache}/${SYSTEM_CACHE##*/}"
	fi
}

# Prints the name of the kernel's tree in a cache. The hash tells two builds of one release apart.
cache_entry() {
	local hash
	hash=$(realpath "$KDIR" | cat - "$KDIR"/{.config,Module.symvers,include/generated/*.h} | sha256sum)
	echo "$(release)-${hash::10}"
}

cached_tree() {
	local cache
	for cache in $SYSTEM_CACHE "$(writable_cache)"; do
		if [ -d "$cache/$(cache_entry)" ]; then
			echo "$cache/$(cache_entry)"
			return
		fi
	done
	return 1
}

source_package() {
	echo "linux-source-$(release | grep -oE '^[0-9]+\.[0-9]+')"
}

local_source() {
	local tarball
	tarball=/usr/src/$(source_package).tar.xz
	if [ -n "${LINUX_SOURCE:-}" ]; then
		realpath --canonicalize-existing --quiet "$LINUX_SOURCE"
	else
		[ -f "$tarball" ] && [ "$(installed_version "$(source_package)")" = "$(kernel_package_version)" ] &&
			echo "$tarball"
	fi
}

# Only one version of the source package can be installed, and it is often newer than the kernel.
apt_offers_source() {
	[ -z "${LINUX_SOURCE:-}" ] && [ -n "$(kernel_package_version)" ] &&
		apt-cache madison "$(source_package)" 2>/dev/null | grep -F " $(kernel_package_version) |" >/dev/null
}

download_source() {
	local package
	package=$(source_package)=$(kernel_package_version)
	progress "downloading $package"
	(cd "$1" && apt-get -qq -o APT::Sandbox::User=root download "$package" >&2) ||
		problem "cannot download $package" "sudo apt-get update"
	dpkg-deb --extract "$1"/*.deb "$1/package"
	echo "$1/package/usr/src/$(source_package).tar.xz"
}

# Prints a folder with the kernel's source. What has to be fetched or unpacked goes into $1.
unpacked_source() {
	local source
	source=$(local_source) || source=$(download_source "$1")
	if [ -f "$source" ]; then
		mkdir "$1/source"
		XZ_OPT=-T0 tar --extract --file="$source" --directory="$1/source" --strip-components=1 \
			--no-same-owner --wildcards --no-wildcards-match-slash \
			'*/'{Makefile,arch,drivers/android,drivers/base,include,rust,scripts} ||
			problem "cannot unpack the kernel's source from $source" \
				"check that it is a kernel's tarball, and that $(dirname "$1") has 1 GiB free"
		source=$1/source
	fi
	echo "$source"
}

# Metadata from the wrong source has the right symbol names, so the module would load and crash.
require_matching_source() {
	local headers
	headers=$(common_headers)
	if ! cmp --silent "$headers/Makefile" "$1/Makefile" ||
		! (cd "$headers" && find include/linux -name '*.h' -exec sha256sum {} +) |
		(cd "$1" && sha256sum --check --status 2>/dev/null); then
		problem "the source in ${LINUX_SOURCE:-$(source_package)} is not that of $(release)" \
			"set LINUX_SOURCE to the tree or tarball that this kernel was built from"
	fi
}

link_headers() {
	local headers entry
	headers=$(realpath "$KDIR")
	mkdir "$1" "$1/rust" "$1/scripts"
	for entry in .config .kernelvariables Module.symvers arch include tools vmlinux \
		scripts/{basic,mod,module.lds}; do
		[ ! -e "$headers/$entry" ] || ln -s "$headers/$entry" "$1/$entry"
	done
}

# Builds only rust/, from the source $1 into the tree $2. `make prepare` would also configure the
# kernel again and build tools that the headers already have.
compile_metadata() {
	# Sub-makes inherit this rule. Each needs an explicit goal, or it would run the rule again.
	# shellcheck disable=SC2016 # for make
	local rule='metadata: ; $(if $(CONFIG_X86),$(MAKE) $(build)=scripts scripts/target.json &&)'
	# shellcheck disable=SC2016
	rule+=' $(MAKE) $(build)=rust rust/kernel.o'
	kernel_make --silent -C "$2" -f "$1/Makefile" may-sync-config= need-compiler=1 \
		--eval="$rule" metadata >&2 ||
		problem "cannot make the Rust metadata of $(release)" "see the messages above"
	find "$2/rust" "$2/scripts" -type f \
		! -name '*.rmeta' ! -name '*.so' ! -name '*.json' ! -name '*.rs' -delete
}

delete_trees_of_removed_kernels() {
	local tree
	for tree in "$1"/*/; do
		if [ -L "$tree/.config" ] && [ ! -e "$tree/.config" ]; then
			rm -rf "$tree"
		fi
	done
}

make_metadata() (
	cache=$(writable_cache)
	mkdir -p "$cache"
	exec 9>"$cache/.lock"
	flock 9
	! cached_tree >/dev/null || return 0

	work=$cache/.work
	trap 'rm -rf "$work"' EXIT
	rm -rf "$work"
	mkdir "$work"
	delete_trees_of_removed_kernels "$cache"
	source=$(unpacked_source "$work")
	require_matching_source "$source"
	progress "making the Rust metadata of $(release), once (about 2 CPU-minutes)"
	link_headers "$work/tree"
	compile_metadata "$source" "$work/tree"
	mv "$work/tree" "$cache/$(cache_entry)"
)

# Prints the tree to build against.
kernel_tree() {
	if ships_metadata; then
		echo "$KDIR"
	elif ! cached_tree; then
		make_metadata
		cached_tree
	fi
}
