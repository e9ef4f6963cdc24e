# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Compares the kernel's private structures that the driver uses with those in known-structures.
#
# A new field, such as a reference count, can change the rules for a structure although the driver
# still compiles. So any difference declines the kernel.

KNOWN_STRUCTURES=$INSTALLER/known-structures
OPTIONAL_MARK=' /* optional */'

# Turns pahole's format into one line for each field: "STRUCTURE: DECLARATION".
list_fields() {
	# GCC and clang spell this type differently.
	sed 's/long unsigned int/unsigned long/' |
		awk '/^(struct|union) / { name = $2 } /^\t/ { $1 = $1; print name ": " $0 }' |
		sort --stable --field-separator=: --key=1,1
}

# Prints the known fields of the structures whose names start with the regular expression $1.
known_fields() {
	list_fields <"$KNOWN_STRUCTURES" | grep -E "^($1)\w*: "
}

# Prints the fields that those structures have in the debug information of a file.
# Further arguments go to pahole.
actual_fields() {
	local names
	names=$(known_fields "$1" | cut -d: -f1 | uniq | paste --serial --delimiters='|')
	# Not --class_name, with which pahole prints nothing if one structure is missing.
	pahole --quiet --suppress_aligned_attribute --suppress_force_paddings --suppress_packed \
		"${@:2}" 2>/dev/null | list_fields | grep -E "^($names): "
}

# Prints "STRUCTURE: adds|lacks `FIELD`" for each difference. The arguments are actual_fields'.
changed_fields() {
	local known optional
	known=$(known_fields "$1")
	optional=$(grep -F "$OPTIONAL_MARK" <<<"$known" | sed 's| /\*.*||' || true)
	# shellcheck disable=SC2016 # the backquotes are text
	diff <(grep -vF "$OPTIONAL_MARK" <<<"$known") <(actual_fields "$@" | grep -vxF "$optional") |
		sed -En 's/^> (\w+): (.*);$/\1: adds `\2`/p; s/^< (\w+): (.*);$/\1: lacks `\2`/p' || true
}

# Fails with the first few of the differences in $1, if there are any.
require_no_changes() {
	local structures first
	[ -n "$1" ] || return 0
	mapfile -t structures < <(cut -d: -f1 <<<"$1" | uniq)
	first=$(sed -n "s/^${structures[0]}: //p" <<<"$1" | sed -n '1,3p; 4c...' | paste -sd'|')
	first="struct ${structures[0]} ${first//|/, }"
	[ ${#structures[@]} = 1 ] || first+="; these differ too: ${structures[*]:1}"
	problem "Linux $(release) has structures that the driver does not know: $first" \
		"use a newer version of the driver, or a kernel that docs/install.md lists as tested"
}

# Compiles mana.ko's headers into $1/headers.o, whose debug information then describes them.
compile_mana_headers() {
	printf '#include <net/mana/%s.h>\n' mana_auxiliary hw_channel >"$1/headers.c"
	cat >"$1/Kbuild" <<-'END'
		obj-m := headers.o
		ccflags-y := -g -fno-eliminate-unused-debug-types
		ccflags-remove-y := -femit-struct-debug-baseonly -gsplit-dwarf $(CC_FLAGS_LTO)
	END
	kernel_make --silent -C "$KDIR" "M=$1" headers.o >&2 ||
		problem "cannot compile mana.ko's headers in $KDIR" "see the messages above"
}

# Unpacks ib_uverbs.ko into $1. Fails if it is not installed or has no BTF.
unpack_uverbs() {
	local modules=("${INSTALL_MOD_PATH:-}/lib/modules/$(release)"/kernel/drivers/infiniband/core/ib_uverbs.ko*)
	[[ $(config DEBUG_INFO_BTF_MODULES) && -f $KDIR/vmlinux && -f ${modules[0]:-} ]] &&
		[[ ${modules[0]} = *.ko || ${modules[0]} = *.xz ]] &&
		xz --decompress --force --stdout "${modules[0]}" >"$1/ib_uverbs.ko"
}

check_interfaces() (
	work=$(mktemp --directory)
	trap 'rm -rf "$work"' EXIT
	compile_mana_headers "$work" || return
	require_no_changes "$(changed_fields 'gdma|hw|mana' "$work/headers.o")" || return
	ok "mana.ko's structures are the known ones"

	# No header declares uverbs' CQ object. The driver follows no pointer in it, so a kernel that
	# cannot show it is accepted.
	if unpack_uverbs "$work"; then
		require_no_changes "$(changed_fields ib_u --prefix_filter=ib_u --format_path=btf \
			"--btf_base=$KDIR/vmlinux" "$work/ib_uverbs.ko")" || return
		ok "uverbs' CQ object is the known one"
	else
		ok "uverbs' CQ object is not checked, for lack of an ib_uverbs.ko with BTF"
	fi
)
