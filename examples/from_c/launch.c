/* Launches a kernel that was written in Python, with only the NVIDIA driver.
 *
 *     ptxjit ptx kernels.py:scaled_row_sums --cc 7.5 -o row_sums.ptx
 *     nvcc launch.c -o launch -lcuda
 *     ./launch row_sums.ptx
 *
 * The comment at the top of the PTX lists the parameters, and the ways in which a thread can fail.
 */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 1000, COLUMNS = 7, BLOCK = 128, MAILBOX_BYTES = 1024 };

#define CHECK(call) check((call), #call)

static void check(CUresult status, const char *call) {
    if (status != CUDA_SUCCESS) {
        const char *name = "an unknown error";
        cuGetErrorName(status, &name);
        fprintf(stderr, "%s failed with %s\n", call, name);
        exit(1);
    }
}

/* Returns 0, or the number of the check that a thread failed. */
static int64_t scaled_row_sums(CUfunction kernel, CUdeviceptr matrix, int64_t rows, int64_t columns,
                               float scale, CUdeviceptr sums, int64_t length) {
    CUdeviceptr mailbox;
    int64_t token = 1, words[2];
    CHECK(cuMemAlloc(&mailbox, MAILBOX_BYTES));
    CHECK(cuMemsetD8(mailbox, 0, MAILBOX_BYTES));

    /* An array is its pointer and then its extents. */
    void *parameters[] = {&matrix, &rows, &columns, &scale, &sums, &length, &mailbox, &token};
    unsigned blocks = (unsigned)((rows + BLOCK - 1) / BLOCK);
    CHECK(cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, NULL, parameters, NULL));

    CHECK(cuMemcpyDtoH(words, mailbox, sizeof words));
    CHECK(cuMemFree(mailbox));
    return words[1];
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s row_sums.ptx\n", argv[0]);
        return 2;
    }
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, argv[1]));
    CHECK(cuModuleGetFunction(&kernel, module, "scaled_row_sums"));

    static float matrix[ROWS][COLUMNS], sums[ROWS];
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            matrix[row][column] = (float)(row + column);

    CUdeviceptr device_matrix, device_sums;
    CHECK(cuMemAlloc(&device_matrix, sizeof matrix));
    CHECK(cuMemAlloc(&device_sums, sizeof sums));
    CHECK(cuMemcpyHtoD(device_matrix, matrix, sizeof matrix));
    if (scaled_row_sums(kernel, device_matrix, ROWS, COLUMNS, 0.5f, device_sums, ROWS) != 0) {
        fprintf(stderr, "the kernel failed\n");
        return 1;
    }
    CHECK(cuMemcpyDtoH(sums, device_sums, sizeof sums));
    for (int row = 0; row < ROWS; row++) {
        if (sums[row] != 0.5f * (float)(COLUMNS * row + COLUMNS * (COLUMNS - 1) / 2)) {
            fprintf(stderr, "the sum of row %d is wrong: %g\n", row, sums[row]);
            return 1;
        }
    }
    printf("%d sums are right\n", ROWS);

    /* With too short an output, the kernel's `assert` fails. */
    int64_t failure = scaled_row_sums(kernel, device_matrix, ROWS, COLUMNS, 0.5f, device_sums, 10);
    printf("a short output fails check %d\n", (int)failure);
    CHECK(cuDevicePrimaryCtxRelease(device));
    return failure == 1 ? 0 : 1;
}
