# SPDX-License-Identifier: GPL-2.0

obj-m := mana_ib.o
mana_ib-y := src/mana_ib.o gdma/src/lib.o src/bindings/helpers.o src/mana/compat.o \
	src/trace/events.o

# define_trace.h includes events.h again, by its name alone.
CFLAGS_src/trace/events.o := -I$(src)/src/trace

# gdma is a crate of its own, so that cargo can test it on the host.
gdma-metadata := $(obj)/gdma/src/libgdma.rmeta
RUSTFLAGS_gdma/src/lib.o := --cfg kbuild --crate-name gdma --emit=metadata=$(gdma-metadata)
RUSTFLAGS_src/mana_ib.o := --extern gdma=$(gdma-metadata)
$(obj)/src/mana_ib.o: $(obj)/gdma/src/lib.o

ifdef MANA_IB_KUNIT
RUSTFLAGS_src/mana_ib.o += --cfg kunit
endif

# What differs between the kernels that the driver accepts, found by trial compilation.
# $(call probe-field,STRUCT,FIELD,MACRO) defines MACRO if mana.ko's structure has that field.
probe-field = echo 'int probe = offsetof(struct $(1), $(2));' | \
	$(CC) $(filter-out -Wp%,$(c_flags)) -w -include net/mana/gdma.h -fsyntax-only -x c - 2>/dev/null && \
	echo '$(pound)define $(3)' || echo '/* no $(2) in struct $(1) */'

quiet_cmd_mana_ib_probe = PROBE   $@
      cmd_mana_ib_probe = { $(call probe-field,gdma_context,bus_ops,HAVE_GDMA_CONTEXT_BUS_OPS); } >$@

targets += src/mana/probes.h
$(obj)/src/mana/compat.o: $(obj)/src/mana/probes.h
$(obj)/src/mana/probes.h: $(srctree)/include/net/mana/gdma.h FORCE
	$(call if_changed,mana_ib_probe)

# Bindings for the headers that the `kernel` crate lacks. They build on its types.
bindings := src/bindings/generated.rs
targets += $(bindings)
clean-files += gdma/src/libgdma.rmeta
export MANA_IB_BINDINGS := $(abspath $(obj)/$(bindings))
$(obj)/src/mana_ib.o: $(obj)/$(bindings)

# bindgen parses with libclang, which does not know all of GCC's flags. Pass it only those that
# decide what the headers declare and how it is laid out.
bindgen-c-flags = -w -fno-builtin -D__BINDGEN__ --target=$(bindgen-target-$(SRCARCH)) \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h $(basename_flags) $(modname_flags) \
	$(filter -D% -std=% -fms-% -fshort-wchar -funsigned-char,$(_c_flags) $(KBUILD_CFLAGS_MODULE))
bindgen-target-x86 := x86_64-linux-gnu
bindgen-target-arm64 := aarch64-linux-gnu

quiet_cmd_mana_ib_bindgen = BINDGEN $@
      cmd_mana_ib_bindgen = $(BINDGEN) $< -o $@ \
	$(shell grep -Ev '^(\#|$$)' $(src)/src/bindings/parameters) -- $(bindgen-c-flags)

$(obj)/$(bindings): $(src)/src/bindings/helpers.h $(src)/src/bindings/parameters FORCE
	$(call if_changed_dep,mana_ib_bindgen)
