/* Stands in for libcuda and NVML. It has two cards, and computes nothing. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int cuInit(unsigned flags) { return setting("SIMULATED_INIT_ERROR"); }
int cuDeviceGet(int *device, int number) {
    *device = number + setting("CUDA_VISIBLE_DEVICES");
    return *device < 2 ? 0 : 101;
}
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device ? 0x11 : 0, 16); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 20 ? setting("SIMULATED_COMPUTE_MODE") : which == 75 ? 8 - 2 * device : 0;
    return 0;
}

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) { *handle = 1 + (uuid[4] == '1'); return 0; }

/* A worker holds memory on the first card by writing its MiB to a file that is named by its pid. */
static unsigned long long held(void) {
    unsigned long long total = 0, own;
    char path[4096];
    DIR *folder = opendir(getenv("SIMULATED_MEMORY"));
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (!atoi(entry->d_name) || kill(atoi(entry->d_name), 0)) continue;
        snprintf(path, sizeof path, "%s/%s", getenv("SIMULATED_MEMORY"), entry->d_name);
        FILE *file = fopen(path, "r");
        if (file && fscanf(file, "%llu", &own) == 1) total += own << 20;
        if (file) fclose(file);
    }
    closedir(folder);
    return total;
}
int nvmlDeviceGetMemoryInfo(long card, unsigned long long *memory) {
    memory[0] = 16ULL << 30;
    memory[2] = card == 1 ? (1ULL << 30) + held() : memory[0] - 1;
    memory[1] = memory[0] - memory[2];
    return 0;
}
int nvmlDeviceGetClockInfo(long card, int which, unsigned *mhz) {
    *mhz = which == 2 ? 9000 : card == 1 && held() ? 1800 : 200;
    return 0;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(long card, unsigned long long *reasons) {
    *reasons = card == 1 && held() ? 0x4 : 0x1;
    return 0;
}
