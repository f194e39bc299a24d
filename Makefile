# SPDX-License-Identifier: GPL-2.0
# Kbuild says how the module is built. `make help` lists the targets here.

KERNEL ?= stock
PREFIX ?= /usr/local
MODPROBE_DIR ?= /etc/modprobe.d
UNIT_DIR ?= /usr/local/lib/systemd/system
BUILD := build
RUST_FILES ?= $(BUILD)/rust-files
CARGO_TARGET_DIR ?= $(BUILD)/cargo

ENTER := scripts/lab/enter
PYTHON := $(CURDIR)/scripts/lab/python
LAB := $(ENTER) $(PYTHON)

# $(call option,FLAG,VALUE) is FLAG='VALUE', or nothing for an empty value.
option = $(if $2,$1='$2')

.DEFAULT_GOAL := $(if $(KDIR),smc_rs.ko,help)

define HELP
In the lab, which sets itself up on first use (docs/testing.md):
  make demo                       Redis and a bulk transfer over TCP, SMC-D and SMC-R
  make test [ONLY=NAMES]          host tests, then kselftests on Debian's own kernels
  make test ONLY=plans            only check that every kselftest case is in some run
  make test-all [ONLY=NAMES]      the same, the slow runs, and the kernels that the lab builds
  make torture [SEED=N] [MINUTES=30] [ONLY=NAMES] [SHORT=1] [FAST=1]
                                  bad peers, faults and limits at full size, then a soak
  make test-vectors VECTORS=FILE  parse a file of recorded SMC messages
  make fuzz [ONLY=clc,llc,cdc,stream,extensions,returns,markers] [CPU_SECONDS=600]
                                  fuzz the protocol's parsers and state machines
  make bench [MEASURE=shapes,sizes,requests,idle,left_on,icount,memory,scale,time,programs,peers]
             [TRANSPORT=d,dibs,r] [STACKS=rs,c,tcp,unix] [WORKLOADS=NAMES] [ROUNDS=N] [JOBS=N] [PUBLISH=1]
                                  compare with TCP, Unix sockets and the C module
  make module [KERNEL=debug]      only build the module, for a lab kernel
  make lint                       check formatting and run the linters
  make fmt                        format the Rust and Python sources

For your own kernel, without the lab (docs/installing.md):
  make deb                        build a Debian package of it all, in build/
  make smcctl                     build only the command, in build/
  make install [PREFIX=/usr/local] [DESTDIR=DIR] [KDIR=DIR]
                                  install it all; the module by DKMS, or for the kernel in KDIR
  make uninstall                  undo that, given the same variables
  make KDIR=DIR                   build smc_rs.ko for the kernel or the headers in DIR
  make headers_install [DESTDIR=DIR] [PREFIX=/usr/local]
  make clean                      remove what these built
endef

help:
	@: $(info $(HELP))

demo:
	@$(LAB) demo

test:
	@$(LAB) test $(call option,--only,$(ONLY))

TEST_ALL = $(PYTHON) test --all $(call option,--only,$(ONLY))

test-all:
	@options=$$($(ENTER) $(TEST_ALL) --enter-options) && $(ENTER) $$options $(TEST_ALL)

torture:
	@$(LAB) torture $(call option,--seed,$(SEED)) $(call option,--minutes,$(MINUTES)) \
		$(call option,--only,$(ONLY)) $(if $(SHORT),--short) $(if $(FAST),--fast)

test-vectors:
	$(if $(wildcard $(VECTORS)),,$(error set VECTORS to a file that exists))
	@$(ENTER) --bind '$(dir $(realpath $(VECTORS)))' $(CURDIR)/scripts/lab/cargo \
		run --quiet --example vectors -- '$(realpath $(VECTORS))'

fuzz:
	@$(LAB) fuzz $(call option,--only,$(ONLY)) $(call option,--seconds,$(CPU_SECONDS))

bench:
	@$(LAB) bench $(call option,--measure,$(MEASURE)) $(call option,--transport,$(TRANSPORT)) \
		$(call option,--stacks,$(STACKS)) $(call option,--workloads,$(WORKLOADS)) \
		$(call option,--rounds,$(ROUNDS)) $(call option,--jobs,$(JOBS)) $(if $(PUBLISH),--publish)

module:
	@$(ENTER) $(if $(filter stock-arm64%,$(KERNEL)),--arm64) $(PYTHON) build --kernel '$(KERNEL)'

lint:
	@$(ENTER) $(CURDIR)/scripts/lab/lint check

fmt:
	@$(ENTER) $(CURDIR)/scripts/lab/lint format

# Objects go to build/, because kbuild refuses the lab's builds once the source tree holds any.
KBUILD = scripts/kbuild/make '$(KDIR)' '$(RUST_FILES)' M=$(CURDIR) MO=$(CURDIR)/build

smc_rs.ko:
	$(if $(KDIR),,$(error set KDIR to a built kernel's directory))
	+@$(KBUILD) modules
	cp build/$@ $@

SMCCTL_SOURCES := $(wildcard tools/smcctl/Cargo.*) adopt/namespace/syntax.rs clc/reason.rs \
	.config.fragment $(shell find tools/smcctl/src -name '*.rs' 2>/dev/null)

# A file of its own, so that `sudo make install` needs no cargo after `make smcctl`.
$(BUILD)/smcctl: $(SMCCTL_SOURCES)
	@command -v cargo >/dev/null || { echo 'smc_rs: smcctl needs cargo 1.85 or later' >&2; exit 1; }
	cargo build --release --locked --manifest-path tools/smcctl/Cargo.toml \
		--target-dir '$(CARGO_TARGET_DIR)'
	install -D '$(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET)/release/smcctl' $@

smcctl: $(BUILD)/smcctl

INSTALLER = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' MODPROBE_DIR='$(MODPROBE_DIR)' \
	UNIT_DIR='$(UNIT_DIR)' KDIR='$(KDIR)' SMCCTL='$(BUILD)/smcctl' packaging/installer

install: $(BUILD)/smcctl $(if $(KDIR),smc_rs.ko)
ifdef KDIR
	+$(KBUILD) INSTALL_MOD_PATH='$(DESTDIR)' INSTALL_MOD_STRIP=1 $(if $(DESTDIR),DEPMOD=true) \
		modules_install
endif
	@$(INSTALLER) install

uninstall:
	@$(INSTALLER) uninstall

deb: $(BUILD)/smcctl
	@packaging/make-deb $(BUILD)

headers_install:
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include/linux' include/uapi/linux/smc_rs.h

clean:
	rm -rf build smc_rs.ko

.PHONY: help demo test test-all torture test-vectors fuzz bench module lint fmt
.PHONY: smc_rs.ko smcctl install uninstall deb headers_install clean
