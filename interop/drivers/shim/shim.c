// Slows a program's syncs and puts its wall clock wrong, when it is loaded with LD_PRELOAD.
//
// The amounts are in the file that FAULT_SHIM_FILE names, and may change while the program runs.
// harness/faults/shim.py writes that file. Only calls through the C library are seen, so
// tests/test_shim.py checks with strace that the broker makes no sync in another way.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const int64_t SECOND = 1000000000;
// A sync that waits looks this often whether the delay has been lowered.
static const int64_t LONGEST_NAP = SECOND / 50;

// Times are in nanoseconds.
struct shared {
    _Atomic int64_t sync_delay;
    _Atomic int64_t clock_error;
    _Atomic int64_t syncs;
};

static struct shared *shared;
static int (*true_clock_gettime)(clockid_t, struct timespec *);

// Runs before the program has threads. Another library's constructor may need it even earlier.
__attribute__((constructor)) static void attach(void) {
    if (shared != NULL) {
        return;
    }
    const char *path = getenv("FAULT_SHIM_FILE");
    int file = path == NULL ? -1 : open(path, O_RDWR | O_CLOEXEC);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (file < 0 || shared == MAP_FAILED) {
        fputs("shim: FAULT_SHIM_FILE must name a file that can be mapped\n", stderr);
        _exit(EXIT_FAILURE);
    }
    close(file);
    true_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * SECOND + time.tv_nsec; }

static int64_t steady_now(void) {
    struct timespec now;
    true_clock_gettime(CLOCK_MONOTONIC, &now);
    return nanoseconds(now);
}

// The wait comes before the sync, so a program that is killed meanwhile has not made it.
static void delay_sync(void) {
    attach();
    shared->syncs++;
    int64_t began = steady_now();
    for (int64_t left; (left = began + shared->sync_delay - steady_now()) > 0;) {
        nanosleep(&(struct timespec){.tv_nsec = left < LONGEST_NAP ? left : LONGEST_NAP}, NULL);
    }
}

int fsync(int file) {
    delay_sync();
    return (int)syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    delay_sync();
    return (int)syscall(SYS_fdatasync, file);
}

int msync(void *start, size_t size, int flags) {
    if (flags & MS_SYNC) {
        delay_sync();
    }
    return (int)syscall(SYS_msync, start, size, flags);
}

int sync_file_range(int file, off64_t start, off64_t size, unsigned int flags) {
    delay_sync();
    return (int)syscall(SYS_sync_file_range, file, start, size, flags);
}

// The steady clocks stay right, as they do when a machine's time is set.
int clock_gettime(clockid_t clock, struct timespec *time) {
    attach();
    int result = true_clock_gettime(clock, time);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        int64_t wrong = nanoseconds(*time) + shared->clock_error;
        *time = (struct timespec){.tv_sec = wrong / SECOND, .tv_nsec = wrong % SECOND};
    }
    return result;
}
