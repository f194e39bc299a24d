# SPDX-License-Identifier: GPL-2.0

obj-m := smc_rs.o
smc_rs-y := crate.o sys/compat/absent.o sys/parameters.o sys/trace/events.o

CFLAGS_sys/trace/events.o := -I$(src)/sys/trace

# helpers.c is its own header: bindgen reads it, and only Rust calls it.
CFLAGS_sys/helpers.o := -Wno-missing-prototypes -Wno-missing-declarations
# The helpers stand for inline code, so they need no entry for ftrace.
CFLAGS_REMOVE_sys/helpers.o := $(CC_FLAGS_FTRACE)

ifdef CONFIG_RUST_INLINE_HELPERS
# Our helpers are linked into the crate as bitcode, as the kernel's own are, so they can be inlined.
quiet_cmd_smc_rs_bitcode = CC [M]  $@
      cmd_smc_rs_bitcode = $(CC) $(filter-out $(CC_FLAGS_LTO),$(c_flags)) -DRS_INLINE -g0 -emit-llvm \
	-c $< -o $@

targets += sys/helpers.bc
$(obj)/sys/helpers.bc: private part-of-module := y
$(obj)/sys/helpers.bc: $(src)/sys/helpers.c FORCE
	$(call if_changed_dep,smc_rs_bitcode)

$(obj)/crate.o: private LLVM_LINK += --override=$(obj)/sys/helpers.bc
$(obj)/crate.o: $(obj)/sys/helpers.bc
else
smc_rs-y += sys/helpers.o
endif

ifdef CONFIG_CC_IS_CLANG
bindgen_cflags = $(filter-out $(CC_FLAGS_LTO),$(c_flags))
else
# libclang refuses many of GCC's options; these are the ones that decide a layout. Without a target
# it would lay structures out for the machine that builds.
bindgen_cflags = --target=$(shell $(CC) -dumpmachine) \
	$(filter -Wp% -nostdinc -I% -D% -std=% -fms-extensions -fshort-wchar -funsigned-char -m64 \
	-m%-endian,$(c_flags)) $(patsubst %,-include %,$(filter %.h,$(c_flags)))
endif

quiet_cmd_smc_rs_bindgen = BINDGEN $@
      cmd_smc_rs_bindgen = $(BINDGEN) $< $(bindgen_options) \
	-o $@ -- $(bindgen_cflags) -w -fno-builtin -D__BINDGEN__ -DMODULE

bindgen_option_files := $(wildcard $(src)/sys/bindgen-options $(src)/sys/*/bindgen-options)

targets += bindings.rs abi.rs
$(obj)/bindings.rs: private bindgen_options = $(shell grep -hv '^\#' $(bindgen_option_files))
$(obj)/bindings.rs: $(src)/sys/helpers.c $(bindgen_option_files) FORCE
	$(call if_changed_dep,smc_rs_bindgen)

$(obj)/abi.rs: private bindgen_options = --rust-target 1.85 --use-core --no-doc-comments \
	--ctypes-prefix ::kernel::ffi --allowlist-var 'SMC_.*'
$(obj)/abi.rs: $(src)/sys/abi.h FORCE
	$(call if_changed_dep,smc_rs_bindgen)

# sys/compat.rs says what the probes are for.
probes := $(shell sed -n 's/^.\[cfg(probe = "\(.*\)")\]$$/\1/p' $(src)/sys/compat/probes.rs)

quiet_cmd_smc_rs_probe = PROBE   $@
      cmd_smc_rs_probe = for probe in $(probes); do \
	if $(rust_common_cmd) --cap-lints allow --cfg "probe=\"$$probe\"" --emit=metadata=$@.rmeta $< 2>/dev/null; \
	then echo --cfg=kernel_has_$$probe; fi; done >$@; rm -f $@.rmeta $(depfile)

targets += features
$(obj)/features: $(src)/sys/compat/probes.rs $(objtree)/rust/libkernel.rmeta FORCE
	+$(call if_changed,smc_rs_probe)

RUSTFLAGS_crate.o := @$(obj)/features

$(obj)/crate.o: export SMC_RS_BINDINGS = $(abspath $(obj)/bindings.rs)
$(obj)/crate.o: export SMC_RS_ABI = $(abspath $(obj)/abi.rs)
$(obj)/crate.o: $(src)/smc_rs.rs $(obj)/bindings.rs $(obj)/abi.rs $(obj)/features FORCE
	+$(call if_changed_rule,rustc_o_rs)
