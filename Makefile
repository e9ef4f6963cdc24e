# SPDX-License-Identifier: GPL-2.0
# The front door. The kernel's build system reads Kbuild, not this file.

DRIVER ?= rust
SERVER ?= $(DRIVER)
CLIENT ?= $(DRIVER)

OUTCOMES := --suite=faults --suite=engine --outcomes=missing

.PHONY: module demo test soak outcomes bench mutants lint format rust-analyzer clean distclean help python

module: python ## Build mana_ib.ko for the bench's kernel, and print its path
	@scripts/build

demo: python ## Run RDMA programs between two guests [SERVER=rust|c] [CLIENT=rust|c]
	@scripts/demo --server $(SERVER) --client $(CLIENT)

test: python ## Run the tests [SUITE=name] [DRIVER=rust|c] [ARGS='pytest options']
	@scripts/test $(addprefix --suite=,$(SUITE)) --driver=$(DRIVER) $(ARGS)

soak: python ## Mix traffic with faults [MINUTES=30] [SEED=number] [KERNEL=debug|stock]
	@PYTHONPATH=scripts python3 -B -m tests.soak $(addprefix --minutes=,$(MINUTES)) \
		$(addprefix --seed=,$(SEED)) $(addprefix --kernel=,$(KERNEL))

# Failures under the C driver are results. A scan for lost memory could not name their scenario.
outcomes: python ## Fill the gaps in the table of docs/robustness.md [ARGS=--outcomes=again]
	@-MANA_IB_TIMEOUT=75 MANA_IB_KMEMLEAK=never scripts/test $(OUTCOMES) --driver=c $(ARGS)
	@scripts/test $(OUTCOMES) --driver=rust $(ARGS)

mutants: ## Check that the host tests notice changes to gdma [ARGS='cargo mutants options']
	@PROPTEST_CASES=8 PROPTEST_MAX_SHRINK_ITERS=0 CARGO_PROFILE_DEV_DEBUG=0 \
		CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='prlimit --cpu=2 --core=0' \
		cargo mutants --package=gdma --timeout=300 $(ARGS)

bench: python ## Count what verbs cost under both drivers [ARGS=--quick|--profile|--update-docs]
	@PYTHONPATH=scripts python3 -B -m tests.performance $(ARGS)

lint: python ## Check the format, and run the linters
	@scripts/lint

format: python ## Format the Rust and the Python
	@scripts/lint --fix rustfmt ruff

rust-analyzer: python ## Write rust-project.json for the module's crates
	@scripts/rust-project

clean: python ## Remove this checkout's build output
	@scripts/clean

distclean: python ## Remove the cache too, which all checkouts share
	@scripts/clean --cache

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

python:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo 'error: the bench needs Python 3.11 or later'; \
		echo 'cure: sudo apt-get install python3, on Debian 12, Ubuntu 24.04 or later'; \
		exit 1; } >&2
