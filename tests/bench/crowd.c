// SPDX-License-Identifier: GPL-2.0
// What many open connections cost. Prints "name value" lines; lower is better.
// Under QEMU's -icount shift=0 with one CPU, a nanosecond is one guest instruction.
#include "service.h"

#include <sys/resource.h>

#define USAGE "usage: crowd tcp|unix|smc LOCAL_IPV4 scale|rested|idle [CONNECTIONS]"
// How many connections are few, and how many connects one figure is the mean of.
#define FEW 1000
#define MANY 10000
#define MOST 100000
#define REST_SECONDS 10

static int *fds, opened;

// Free pages on the CPUs' own lists are not in MemFree, and vary by tens of MiB.
static long listed_kib(void)
{
	FILE *file = fopen("/proc/zoneinfo", "r");
	char line[256];
	long pages = 0, count;

	if (!file)
		FAIL("can't read /proc/zoneinfo");
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, " count: %ld", &count) == 1)
			pages += count;
	fclose(file);
	return pages * (sysconf(_SC_PAGESIZE) >> 10);
}

static long free_kib(void)
{
	FILE *file = fopen("/proc/meminfo", "r");
	long kib;

	if (!file || fscanf(file, "MemTotal: %*d kB MemFree: %ld", &kib) != 1)
		FAIL("can't read /proc/meminfo");
	fclose(file);
	return kib + listed_kib();
}

// ns for each connect. A first round trip makes sure that the server's work is counted too.
static double open_up_to(int count)
{
	int before = opened;
	double start = now();

	while (opened < count) {
		fds[opened] = dial();
		ask(fds[opened++], 0, 0);
	}
	return (now() - start) / (count - before);
}

// ns for each round trip, on every connection in turn.
static double message_each(int passes)
{
	double start = now();

	for (int i = 0; i < passes * opened; i++)
		ask(fds[i % opened], 0, 0);
	return (now() - start) / passes / opened;
}

// A round trip on a connection that has fallen back takes two segments.
static long fallen_back(long segments_before, int passes)
{
	long per_connection = 2 * passes, segments = tcp_data_segments() - segments_before;

	return family == AF_SMC ? (segments + per_connection - 1) / per_connection : 0;
}

static void report_at(int count, int passes)
{
	double connect, message;
	long segments;

	if (count - FEW > opened)
		open_up_to(count - FEW);
	connect = open_up_to(count);
	segments = tcp_data_segments();
	message = message_each(passes);
	printf("connect_%d %.1f\n", count, connect);
	printf("message_%d %.1f\n", count, message);
	printf("fallen_back_%d %ld\n", count, fallen_back(segments, passes));
}

static void scale(int count)
{
	long before = free_kib();

	// The first contact is no part of what a crowd costs.
	open_up_to(1);
	report_at(FEW, 2);
	if (count > FEW)
		report_at(count, 1);
	printf("kib_%d %.1f\n", opened, (double)(before - free_kib()) / opened);
}

// KiB that each open connection has taken since `before`. It also proves their transport.
static double kib_each(long before)
{
	double each = (double)(before - free_kib()) / opened;
	long segments = tcp_data_segments();

	message_each(1);
	if (fallen_back(segments, 1))
		FAIL("SMC fell back to TCP");
	return each;
}

// KiB for each connection (both ends), a while after it has carried 1 MiB each way.
static void rested(int count)
{
	long before = free_kib();

	open_up_to(count);
	for (int i = 0; i < count; i++)
		ask(fds[i], 1 << 20, 1 << 20);
	sleep(REST_SECONDS);
	printf("rested_kib %.1f\n", kib_each(before));
}

// KiB for each connection (both ends), just after one round trip on each.
static void idle(int count)
{
	long before = free_kib();

	for (; opened < count; ask(fds[opened++], 0, 0)) {
		// One address has too few ports.
		struct sockaddr_in from = { AF_INET, 0, { htonl(INADDR_LOOPBACK + opened / FEW) }, {} };

		fds[opened] = MUST(socket(family, SOCK_STREAM, 0));
		if (family != AF_UNIX)
			MUST(bind(fds[opened], (void *)&from, sizeof(from)));
		MUST(connect(fds[opened], (void *)&address, address_len));
	}
	printf("idle_kib %.2f\n", kib_each(before));
}

static const struct {
	const char *name;
	void (*run)(int count);
	int count;
} workloads[] = { { "scale", scale, MANY }, { "rested", rested, FEW }, { "idle", idle, MOST }, {} };

int main(int argc, char **argv)
{
	typeof(*workloads) *workload = workloads;
	int count;

	while (argc >= 4 && workload->name && strcmp(argv[3], workload->name))
		workload++;
	if (argc < 4 || argc > 5 || !workload->name)
		FAIL(USAGE);
	count = argc > 4 ? atoi(argv[4]) : workload->count;
	if (count < FEW)
		FAIL("a crowd is %d connections or more", FEW);
	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ count + 64, count + 64 }));
	if (!(fds = calloc(count, sizeof(*fds))))
		FAIL("out of memory");
	setbuf(stdout, 0);
	aim_at(argv[1], argv[2], 0);
	pid_t server = start_server(serve);

	workload->run(count);
	kill(server, SIGKILL);
	waitpid(server, 0, 0);
	return 0;
}
