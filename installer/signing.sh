# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Module signatures: which key signs, and whether the running kernel demands and trusts it.

dkms_setting() (
	set +eu
	# shellcheck disable=SC2034 # DKMS's configuration files may use it
	kernelver=$(release)
	for file in /etc/dkms/framework.conf /etc/dkms/framework.conf.d/*.conf; do
		# shellcheck disable=SC1090 # the administrator's files
		[ ! -r "$file" ] || . "$file" >/dev/null
	done
	echo "${!1:-$2}"
)

signing_key() {
	echo "${SIGN_KEY:-$(dkms_setting mok_signing_key /var/lib/dkms/mok.key)}"
}

signing_certificate() {
	echo "${SIGN_CERT:-$(dkms_setting mok_certificate /var/lib/dkms/mok.pub)}"
}

has_signing_key() {
	[ -f "$(signing_certificate)" ] && [[ -f $(signing_key) || $(signing_key) = pkcs11:* ]]
}

# Asks the running kernel even if $KDIR is another, because Secure Boot applies to the whole machine.
signatures_required() {
	grep -qs Y /sys/module/module/parameters/sig_enforce ||
		grep -qsE '\[(integrity|confidentiality)\]' /sys/kernel/security/lockdown ||
		grep -qsx CONFIG_MODULE_SIG_FORCE=y "$KDIR/.config"
}

# /proc/keys lists the certificate $1 under its key identifier or, lacking one, its serial number.
is_trusted() {
	local id
	id=$(openssl x509 -in "$1" -noout -serial -ext subjectKeyIdentifier \
		2>/dev/null | tail -n1 | sed 's/^serial=//' | tr -d ' :')
	[ -n "$id" ] && grep -qsi "asymmetri.*: 0*$id: " /proc/keys
}

can_sign() {
	has_signing_key && [ -n "$(config MODULE_SIG_HASH)" ]
}

sign() {
	if can_sign; then
		progress "signing with $(signing_key)"
		"$KDIR/scripts/sign-file" "$(config MODULE_SIG_HASH)" "$(signing_key)" \
			"$(signing_certificate)" "$1" ||
			problem "cannot sign with $(signing_key)" \
				"set SIGN_KEY to a PEM private key, and SIGN_CERT to its DER certificate"
	fi
}
