/* Passes a checked message around a ring of ranks: in host memory, or with the argument `gpu` in GPU memory. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

#include "rank.h"

enum { PROBE_WORDS = 1 << 20, PROBE_BYTES = PROBE_WORDS * sizeof(unsigned), PROBE_ROUNDS = 10 };

static unsigned probe_sent[PROBE_WORDS], probe_received[PROBE_WORDS];

static int probe_previous(void) { return (probe_rank + probe_size - 1) % probe_size; }

static void probe_pass_on(const void *from, void *to) {
    MPI_Sendrecv(from, PROBE_WORDS, MPI_UNSIGNED, (probe_rank + 1) % probe_size, 0, to, PROBE_WORDS, MPI_UNSIGNED,
                 probe_previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* A round lasts as long as its slowest rank; the best round counts. */
static void probe_time_ring(const void *from, void *to) {
    double start, seconds, slowest, best = 0;
    int round;
    probe_step("passing a message around the ranks");
    for (round = 0; round < PROBE_ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        start = probe_now();
        probe_pass_on(from, to);
        seconds = probe_now() - start;
        MPI_Allreduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (round == 0 || slowest < best) best = slowest;
    }
    if (probe_rank == 0 && probe_size > 1) probe_figure("ring_gb_s", PROBE_BYTES / best / 1e9);
}

static void probe_test_host_memory(void) {
    int own = probe_rank + 1, sum = 0;
    probe_time_ring(probe_sent, probe_received);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sum != probe_size * (probe_size + 1) / 2) {
        probe_answer("fail", "wrong data: the sum over all ranks is %d, not %d", sum,
                     probe_size * (probe_size + 1) / 2);
    } else if (probe_arrived(probe_received, PROBE_WORDS, probe_previous())) {
        probe_answer("ok", "");
    }
}

/* The driver is loaded with dlopen, so that no toolkit is needed. */
static void *probe_driver;
typedef unsigned long long probe_address;

static void *probe_driver_function(const char *name) {
    void *function = probe_driver ? dlsym(probe_driver, name) : NULL;
    if (!function) {
        probe_answer("fail", "%s", dlerror());
        exit(1);
    }
    return function;
}

#define PROBE_DRIVER(name, parameters, arguments)                              \
    do {                                                                       \
        int code = ((int(*) parameters)probe_driver_function(#name))arguments; \
        if (code) {                                                            \
            probe_answer("fail", "%s failed: CUDA error %d", #name, code);     \
            exit(1);                                                           \
        }                                                                      \
    } while (0)

static void probe_choose_gpu(void) {
    MPI_Comm node;
    int local, count, device;
    void *context;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, probe_rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local);
    probe_driver = dlopen("libcuda.so.1", RTLD_NOW);
    PROBE_DRIVER(cuInit, (unsigned), (0));
    PROBE_DRIVER(cuDeviceGetCount, (int *), (&count));
    PROBE_DRIVER(cuDeviceGet, (int *, int), (&device, count ? local % count : 0));
    PROBE_DRIVER(cuDevicePrimaryCtxRetain, (void **, int), (&context, device));
    PROBE_DRIVER(cuCtxSetCurrent, (void *), (context));
}

static probe_address probe_on_gpu(const unsigned *words) {
    probe_address memory;
    PROBE_DRIVER(cuMemAlloc_v2, (probe_address *, size_t), (&memory, PROBE_BYTES));
    PROBE_DRIVER(cuMemcpyHtoD_v2, (probe_address, const void *, size_t), (memory, words, PROBE_BYTES));
    PROBE_DRIVER(cuCtxSynchronize, (void), ());
    return memory;
}

static void probe_test_gpu_memory(void) {
    int (*claims_cuda)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    probe_address from, to;
    if (!claims_cuda || !claims_cuda()) {
        probe_answer("skip", "it does not claim to be CUDA-aware when it runs");
        return;
    }
    probe_step("allocating GPU memory");
    probe_choose_gpu();
    from = probe_on_gpu(probe_sent);
    to = probe_on_gpu(probe_received);
    probe_time_ring((void *)from, (void *)to);
    PROBE_DRIVER(cuMemcpyDtoH_v2, (void *, probe_address, size_t), (probe_received, to, PROBE_BYTES));
    if (probe_arrived(probe_received, PROBE_WORDS, probe_previous())) probe_answer("ok", "");
}

int main(int count, char **arguments) {
    int index;
    probe_limit_lifetime();
    probe_step("starting MPI");
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &probe_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &probe_size);
    for (index = 0; index < PROBE_WORDS; index++) probe_sent[index] = PROBE_WORD(probe_rank, index);
    if (count > 1) {
        probe_test_gpu_memory();
    } else {
        probe_test_host_memory();
    }
    MPI_Finalize();
    return 0;
}
