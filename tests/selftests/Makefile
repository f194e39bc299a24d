# SPDX-License-Identifier: GPL-2.0
# The kselftest collection. ../runs.toml says which guest runs which program.
#
# The files of every subject's folder are installed side by side, next to lib/. So a program has
# its bare name in a guest, and no two folders may use one name.
#
# KSELFTEST is tools/testing/selftests in a kernel's source.

SCRIPTS := $(filter-out lib/%,$(wildcard */*.py))
TEST_PROGS := $(shell find $(SCRIPTS) -perm -u+x)
TEST_FILES := lib $(filter-out $(TEST_PROGS),$(SCRIPTS))

ifneq ($(words $(SCRIPTS)),$(words $(sort $(notdir $(SCRIPTS)))))
$(error two folders have a file of the same name)
endif

include $(KSELFTEST)/lib.mk
