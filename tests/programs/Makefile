# SPDX-License-Identifier: GPL-2.0
# Programs on every guest's PATH, built into OUTPUT.

CFLAGS := -O2 -Wall -I../../include/uapi

all: $(addprefix $(OUTPUT)/,yardstick breadth crowd exchange waiting smc-preload.so echo-static echo-go)

$(OUTPUT)/yardstick $(OUTPUT)/breadth: $(OUTPUT)/%: ../bench/%.c
	$(CC) $(CFLAGS) -o $@ $<

$(OUTPUT)/%: ../bench/%.c ../bench/service.h
	$(CC) $(CFLAGS) -Wextra -Werror -o $@ $<

$(OUTPUT)/smc-preload.so: smc-preload.c $(wildcard ../../include/uapi/linux/*.h)
	$(CC) $(CFLAGS) -Wextra -Werror -shared -fPIC -o $@ $<

$(OUTPUT)/echo-static: CFLAGS += -static

$(OUTPUT)/echo-go: echo.go
	CGO_ENABLED=0 GOTOOLCHAIN=local go build -ldflags=-s -o $@ $<

$(OUTPUT)/%: %.c
	$(CC) $(CFLAGS) -Wextra -Werror -o $@ $<

.PHONY: all
.DELETE_ON_ERROR:
