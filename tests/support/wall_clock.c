// Preloaded into a broker, to put its wall clock out by the seconds that the link $WALL_CLOCK_ERROR points to.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *reading) {
    char seconds[32] = "";
    if (syscall(SYS_clock_gettime, clock, reading) != 0) return -1;
    if (clock == CLOCK_REALTIME && readlink(getenv("WALL_CLOCK_ERROR"), seconds, sizeof seconds - 1) > 0) {
        reading->tv_sec += atol(seconds);
    }
    return 0;
}
