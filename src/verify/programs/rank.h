/* Prints a compiled probe's result for gpuenv, as one line from each rank.
 *
 * Every macro and file-scope name of a probe starts with probe_ or PROBE_. The headers under test may declare any
 * plain name: those of NVSHMEM 2.9 open namespace std, which has `rank` and `size`. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int probe_rank = 0, probe_size = 1;

/* A rank on another node must end itself if its launcher is gone. */
static inline void probe_limit_lifetime(void) {
    const char *seconds = getenv("GPUENV_PROBE_SECONDS");
    if (seconds) alarm((unsigned)strtoul(seconds, NULL, 10));
}

static inline void probe_step(const char *what) {
    printf("\ngpuenv-step %s\n", what);
    fflush(stdout);
}

static inline void probe_figure(const char *name, double value) {
    printf("\ngpuenv-figure %s %g\n", name, value);
    fflush(stdout);
}

/* `status` is ok, fail or skip. */
static inline void probe_answer(const char *status, const char *format, ...) {
    char host[256] = "", text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    gethostname(host, sizeof host - 1);
    printf("\ngpuenv-rank %d %d %s %s %s\n", probe_rank, probe_size, host, status, text);
    fflush(stdout);
}

static inline double probe_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The word that `sender` puts at `index`. It differs from rank to rank, and from index to index. */
#define PROBE_WORD(sender, index) (((unsigned)(index) + 1u + ((unsigned)(sender) << 22)) * 2654435761u)

/* Reports `fail` unless the buffer holds the words that `sender` wrote. */
static inline int probe_arrived(const unsigned *words, int count, int sender) {
    int index;
    for (index = 0; index < count; index++) {
        if (words[index] != PROBE_WORD(sender, index)) {
            probe_answer("fail", "wrong data: word %d of %d is %#x, not %#x", index, count, words[index],
                         PROBE_WORD(sender, index));
            return 0;
        }
    }
    return 1;
}
