# SPDX-License-Identifier: GPL-2.0
# The commands for administrators and developers. The kernel's build system reads Kbuild, not this file.

DRIVER ?= rust
SERVER ?= $(DRIVER)
CLIENT ?= $(DRIVER)

ifeq ($(ARCH),arm64)
TESTS := --suite=verbs --override-ini=python_files=arm64_*.py
else
TESTS := $(addprefix --suite=,$(SUITE))
endif

# The bench's kernel, such as 7.3.4.
ifdef KERNEL_RELEASE
export MANA_IB_KERNEL_RELEASE := $(KERNEL_RELEASE)
endif

# The model's configuration, such as the file of `mana-ib selftest`. Other programs have a MODEL in
# the environment, so that one does not count.
ifeq ($(origin MODEL),command line)
export MANA_IB_MODEL := $(value MODEL)
unexport MODEL
endif

HAS_PYTHON := python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PACKAGED := Kbuild debian docs/install.md docs/selftest.md gdma/src installer selftest/src src

.PHONY: module install uninstall deb deb-binary doctor report selftest
.PHONY: guest-module demo kernels test soak bench mutants lint format rust-analyzer
.PHONY: clean distclean help python

# For an administrator. These need neither Python nor the bench: see docs/install.md.

module: ## Build mana_ib.ko for the running kernel [KDIR=headers]
	@installer/mana-ib build

install: ## Install it in updates/ [KDIR=headers] [SIGN_KEY=file SIGN_CERT=file]
	@installer/mana-ib install

uninstall: ## Bring the kernel's C driver back [KDIR=headers]
	@installer/mana-ib uninstall

deb: ## Build the DKMS package, in build/
	@dpkg-checkbuilddeps -I || { \
		echo 'problem: the tools that build the package are missing'; \
		echo '   cure: sudo apt-get install debhelper dh-dkms'; \
		exit 1; } >&2
	@rm -rf build/package build/mana-ib_* build/mana-ib-dkms_*
	@mkdir -p build/package
	@cp -R --parents $(PACKAGED) build/package
	@cd build/package && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign --no-check-builddeps

deb-binary: ## Build a package with the module for one kernel, in build/ [KDIR=headers] [SIGN_KEY=file SIGN_CERT=file]
	@installer/mana-ib deb-binary

doctor: ## Check what the driver needs, and that it is running [KDIR=headers]
	@installer/mana-ib doctor

report: ## Print versions, checks and logs for a bug report
	@installer/mana-ib report

selftest: ## Test the NIC through loopback, and describe it in mana-device.json
	@installer/mana-ib selftest

# For a developer: see docs/testing.md.

guest-module: python ## Build mana_ib.ko for the bench's kernel, and print its path
	@scripts/build

demo: python ## Run RDMA programs between two guests [SERVER=rust|c] [CLIENT=rust|c] [MODEL=file] [KERNEL_RELEASE=7.3.4]
	@scripts/demo --server $(SERVER) --client $(CLIENT)

kernels: python ## Run the demo on each kernel that Debian offers, and update docs/install.md
	@scripts/kernels

test: python ## Run the tests [SUITE=name] [DRIVER=rust|c] [MODEL=file] [ARCH=arm64] [KERNEL_RELEASE=7.3.4] [ARGS='pytest options']
	@scripts/test $(TESTS) --driver=$(DRIVER) $(ARGS)

soak: python ## Mix traffic with faults [MINUTES=30] [SEED=number] [KERNEL=debug|stock]
	@PYTHONPATH=scripts python3 -B -m tests.soak $(addprefix --minutes=,$(MINUTES)) \
		$(addprefix --seed=,$(SEED)) $(addprefix --kernel=,$(KERNEL))

mutants: ## Check that the host tests notice changes to gdma [ARGS='cargo mutants options']
	@PROPTEST_CASES=8 PROPTEST_MAX_SHRINK_ITERS=0 CARGO_PROFILE_DEV_DEBUG=0 RUST_BACKTRACE=0 \
		CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='prlimit --cpu=2 --core=0' \
		cargo mutants --package=gdma --timeout=300 $(ARGS)

bench: python ## Count what verbs cost under both drivers [ARGS=--quick|--profile|--update-docs]
	@PYTHONPATH=scripts python3 -B -m tests.benchmark $(ARGS)

lint: python ## Check the format, and run the linters
	@scripts/lint

format: python ## Format the Rust and the Python
	@scripts/lint --fix rustfmt ruff

rust-analyzer: python ## Write rust-project.json for the module's crates
	@scripts/rust-project

clean: ## Remove this checkout's build output
	@rm -rf build
	@if $(HAS_PYTHON); then scripts/clean; fi

distclean: python clean ## Remove the cache too, which all checkouts share
	@scripts/clean --cache

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

python:
	@$(HAS_PYTHON) || { \
		echo 'error: the bench needs Python 3.11 or later'; \
		echo 'cure: sudo apt-get install python3, on Debian 12, Ubuntu 24.04 or later'; \
		exit 1; } >&2
