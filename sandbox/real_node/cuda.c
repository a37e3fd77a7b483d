/* A stand-in for libcuda.so.1. An allocation leaves a file beside $NVML_DEVICES, by which the node
 * knows that the container keeps its GPU busy. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_CONTEXT = 201 };

static int is_initialized, primary;
static void *current;

int cuInit(unsigned flags) {
    is_initialized = getenv("NVML_DEVICES") != NULL;
    return is_initialized ? SUCCESS : NO_DEVICE;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return is_initialized ? SUCCESS : NOT_INITIALIZED;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &primary;
    return is_initialized ? SUCCESS : NOT_INITIALIZED;
}

int cuCtxSetCurrent(void *context) {
    current = context;
    return SUCCESS;
}

int cuCtxSynchronize(void) { return current == &primary ? SUCCESS : INVALID_CONTEXT; }

int cuMemAlloc_v2(unsigned long long *address, size_t bytes) {
    if (current != &primary) return INVALID_CONTEXT;
    char path[4096];
    snprintf(path, sizeof path, "%s.allocated", getenv("NVML_DEVICES"));
    fclose(fopen(path, "w"));
    *address = 0x7f0000000000;
    return SUCCESS;
}

int cuMemsetD8_v2(unsigned long long address, unsigned char value, size_t bytes) {
    return address == 0x7f0000000000 ? cuCtxSynchronize() : INVALID_VALUE;
}
