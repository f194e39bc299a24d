// SPDX-License-Identifier: GPL-2.0
// Workloads for wall time that the yardstick lacks. Prints "name ns" lines; lower is better.
//   serve PORT, remote PORT  the two halves of a run between two hosts
//   warm_up                  the same on one host, briefly, so that an emulator translates the code
//   busy_poll                a round trip in blocking reads, without SO_BUSY_POLL and with it
#include "service.h"

#define USAGE "usage: exchange tcp|unix|smc IPV4 serve PORT|remote PORT|warm_up|busy_poll"
#define BULK_WRITES 32
// Longer than a round trip on emulated soft-RoCE.
#define BUSY_POLL_US 5000

static double run_ns = 0.6e9;
static int busy_poll_us;

static void round_trip(int fd)
{
	ask(fd, 0, 0);
}

static void upload(int fd)
{
	ask(fd, BULK_WRITES * sizeof(bulk), 0);
}

static void download(int fd)
{
	ask(fd, 0, BULK_WRITES * sizeof(bulk));
}

static void connection(int fd)
{
	fd = dial();
	ask(fd, 0, 0);
	close(fd);
}

static double repeat(void (*operation)(int), int fd, double ns)
{
	double start = now(), elapsed;
	long count = 0;

	do {
		operation(fd);
		count++;
	} while ((elapsed = now() - start) < ns);
	return elapsed / count;
}

static void report(const char *name, void (*operation)(int), int fd, int parts)
{
	repeat(operation, fd, run_ns / 4);
	printf("%s %.1f\n", name, repeat(operation, fd, run_ns) / parts);
}

static void remote(void)
{
	int fd = dial();

	report("round_trip", round_trip, fd, 1);
	report("send_64k", upload, fd, BULK_WRITES);
	report("receive_64k", download, fd, BULK_WRITES);
	report("connection", connection, -1, 1);
	close(fd);
}

static int polling(int fd)
{
	MUST(setsockopt(fd, SOL_SOCKET, SO_BUSY_POLL, &busy_poll_us, sizeof(busy_poll_us)));
	return fd;
}

static void serve_one(int listener)
{
	int fd = polling(MUST(accept(listener, 0, 0)));

	while (answered(fd))
		;
	close(fd);
}

static void blocking_round_trips(char **argv, const char *name, int poll_us)
{
	busy_poll_us = poll_us;
	aim_at(argv[1], argv[2], 0);
	pid_t server = start_server(serve_one);
	int fd = polling(dial());

	report(name, round_trip, fd, 1);
	close(fd);
	waitpid(server, 0, 0);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 3 ? argv[3] : "";

	setbuf(stdout, 0);
	if (argc == 5 && !strcmp(mode, "serve")) {
		aim_at(argv[1], argv[2], atoi(argv[4]));
		serve(start_listening());
	} else if (argc == 5 && !strcmp(mode, "remote")) {
		aim_at(argv[1], argv[2], atoi(argv[4]));
		remote();
	} else if (argc == 4 && !strcmp(mode, "warm_up")) {
		run_ns /= 20;
		aim_at(argv[1], argv[2], 0);
		start_server(serve);
		remote();
	} else if (argc == 4 && !strcmp(mode, "busy_poll")) {
		run_ns /= 2;
		blocking_round_trips(argv, "blocking", 0);
		blocking_round_trips(argv, "busy_poll", BUSY_POLL_US);
	} else {
		FAIL(USAGE);
	}
	return 0;
}
