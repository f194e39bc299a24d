// SPDX-License-Identifier: GPL-2.0
// What a long accept queue and a Decline cost. Prints "name value" lines; lower is better.
// Under QEMU's -icount shift=0 with one CPU, a nanosecond is one guest instruction.
#include "service.h"

#include <errno.h>
#include <linux/smc_rs.h>
#include <sys/resource.h>

#define USAGE "usage: waiting tcp|smc LOCAL_IPV4 queue|declined"
// net.core.somaxconn must allow for both.
#define WAITING 20000
#define ACCEPTS 500
#define WRITES 20

static void queue(void)
{
	static int clients[WAITING + ACCEPTS];
	int listener = start_listening();
	double start;
	char byte;

	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 2 * WAITING, 2 * WAITING }));
	MUST(listen(listener, WAITING + ACCEPTS));
	for (int i = 0; i < WAITING + ACCEPTS; i++)
		clients[i] = dial();
	// The server's half of the last handshakes is no part of an accept.
	sleep(1);

	start = now();
	for (int i = 0; i < ACCEPTS; i++)
		MUST(accept(listener, 0, 0));
	printf("accept_deep %.1f\n", (now() - start) / ACCEPTS);

	// Until each client has its reset, so that work which close leaves for later counts too.
	start = now();
	close(listener);
	for (int i = ACCEPTS; i < WAITING + ACCEPTS; i++)
		if (read(clients[i], &byte, 1) >= 0 || errno != ECONNRESET)
			FAIL("client %d wasn't reset", i);
	printf("close_deep %.1f\n", (now() - start) / WAITING);
}

static int peer_has_declined(int fd)
{
	struct smc_rs_info info;
	socklen_t len = sizeof(info);

	MUST(getsockopt(fd, SOL_SMC, SMC_RS_INFO, &info, &len));
	return info.peer_diagnosis != 0;
}

// From a client's first write until the server has read it. On SMC, the client must have no device.
static void declined(void)
{
	int listener = start_listening();
	double total = 0;

	for (int i = 0; i < WRITES; i++) {
		int client = dial(), server = MUST(accept(listener, 0, 0));
		double start = now();

		put_bulk(client, 64);
		get_bulk(server, 64);
		total += now() - start;
		if (family == AF_SMC && !peer_has_declined(server))
			FAIL("the client sent no Decline");
		close(client);
		close(server);
	}
	printf("declined_write %.1f\n", total / WRITES);
}

int main(int argc, char **argv)
{
	if (argc != 4 || (strcmp(argv[3], "queue") && strcmp(argv[3], "declined")))
		FAIL(USAGE);
	aim_at(argv[1], argv[2], 0);
	if (strcmp(argv[3], "queue"))
		declined();
	else
		queue();
	return 0;
}
