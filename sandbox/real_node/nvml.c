/* A stand-in for libnvidia-ml.so.1, so that nvidia-ml-py's real calls run without a GPU.
 *
 * Each nvmlInit reads the devices from the file that $NVML_DEVICES names; driver.py writes it.
 * A function that is missing here gives FUNCTION_NOT_FOUND, as it does with an old driver.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9,
};
enum { MAX_DEVICES = 128, MIG_SLOTS = 7, IDLE_MIB = 5, RESERVED_MIB = 450, UNCORRECTED = 1 };
#define MIB (1ULL << 20)
#define NO_INSTANCE 0xFFFFFFFFu

struct device {
    char uuid[96], name[96], pci_address[32];
    char mig[16]; /* unsupported, disabled, enabled or slice */
    unsigned gpu_instance, memory_mib, percent, uncorrectable_errors;
};
struct memory { unsigned long long total, free, used; };
struct memory_v2 { unsigned version; unsigned long long total, reserved, free, used; };
struct pci { char legacy_bus_id[16]; unsigned domain, bus, device, ids[2]; char bus_id[32]; };
struct utilization { unsigned gpu, memory; };
struct process { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; };

static struct device devices[MAX_DEVICES];
static unsigned device_count, sessions;

#define CHECK(device) \
    do { if (!sessions) return UNINITIALIZED; if (!(device)) return INVALID_ARGUMENT; } while (0)

static int mig_is(const struct device *d, const char *state) { return !strcmp(d->mig, state); }

static int copy(const char *text, char *out, unsigned size) {
    return (unsigned)snprintf(out, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

static unsigned long long bytes_in_use(const struct device *d) {
    return (d->percent ? d->memory_mib * d->percent / 100 : IDLE_MIB) * MIB;
}

int nvmlInitWithFlags(unsigned flags) {
    FILE *file = getenv("NVML_DEVICES") ? fopen(getenv("NVML_DEVICES"), "r") : NULL;
    if (!file) return DRIVER_NOT_LOADED;
    struct device *d = devices;
    while (d < devices + MAX_DEVICES &&
           fscanf(file, " %95s %95[^\t] %31s %15s %u %u %u %u", d->uuid, d->name, d->pci_address,
                  d->mig, &d->gpu_instance, &d->memory_mib, &d->percent,
                  &d->uncorrectable_errors) == 8)
        d++;
    device_count = d - devices;
    fclose(file);
    sessions++;
    return SUCCESS;
}

int nvmlShutdown(void) { CHECK(1); sessions--; return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    CHECK(count);
    *count = 0;
    for (unsigned at = 0; at < device_count; at++) *count += !mig_is(&devices[at], "slice");
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **out) {
    CHECK(out);
    for (*out = devices; *out < devices + device_count; ++*out)
        if (!mig_is(*out, "slice") && index-- == 0) return SUCCESS;
    return INVALID_ARGUMENT;
}

int nvmlDeviceGetUUID(struct device *d, char *out, unsigned size) {
    CHECK(d);
    return copy(d->uuid, out, size);
}

int nvmlDeviceGetName(struct device *d, char *out, unsigned size) {
    CHECK(d);
    return copy(d->name, out, size);
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    CHECK(out);
    return copy("580.65.06", out, size);
}

int nvmlDeviceGetPciInfo_v3(struct device *d, struct pci *out) {
    CHECK(d && !mig_is(d, "slice"));
    return copy(d->pci_address, out->bus_id, sizeof out->bus_id);
}

int nvmlDeviceGetMemoryInfo_v2(struct device *d, struct memory_v2 *out) {
    CHECK(d);
    out->total = d->memory_mib * MIB;
    out->reserved = mig_is(d, "slice") ? 0 : RESERVED_MIB * MIB;
    out->used = bytes_in_use(d);
    out->free = out->total - out->reserved - out->used;
    return SUCCESS;
}

/* This older call counts the driver's reserved memory as used, so an idle GPU looks busy. */
int nvmlDeviceGetMemoryInfo(struct device *d, struct memory *out) {
    struct memory_v2 v2 = {0};
    int code = nvmlDeviceGetMemoryInfo_v2(d, &v2);
    *out = (struct memory){v2.total, v2.free, v2.used + v2.reserved};
    return code;
}

int nvmlDeviceGetUtilizationRates(struct device *d, struct utilization *out) {
    CHECK(d);
    if (mig_is(d, "enabled") || mig_is(d, "slice")) return NOT_SUPPORTED;
    out->gpu = out->memory = d->percent;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct device *d, unsigned *count, struct process *out) {
    CHECK(d);
    unsigned room = *count;
    *count = d->percent > 0;
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count)
        *out = mig_is(d, "slice") ? (struct process){4242, bytes_in_use(d), d->gpu_instance, 0}
                                  : (struct process){4242, bytes_in_use(d), NO_INSTANCE, NO_INSTANCE};
    return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(struct device *d, int kind, int counter, unsigned long long *out) {
    CHECK(d && !mig_is(d, "slice"));
    *out = kind == UNCORRECTED ? d->uncorrectable_errors : 0;
    return SUCCESS;
}

int nvmlDeviceGetMigMode(struct device *d, unsigned *current, unsigned *pending) {
    CHECK(d);
    if (mig_is(d, "unsupported")) return NOT_SUPPORTED;
    *current = *pending = mig_is(d, "enabled");
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(struct device *d, unsigned *count) {
    CHECK(d);
    *count = mig_is(d, "unsupported") ? 0 : MIG_SLOTS;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(struct device *gpu, unsigned slot, struct device **out) {
    CHECK(gpu && slot < MIG_SLOTS);
    for (*out = gpu + 1; *out < devices + device_count && mig_is(*out, "slice"); ++*out)
        if (slot-- == 0) return SUCCESS;
    return NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(struct device *d, unsigned *out) {
    CHECK(d);
    *out = d->gpu_instance;
    return mig_is(d, "slice") ? SUCCESS : NOT_SUPPORTED;
}
