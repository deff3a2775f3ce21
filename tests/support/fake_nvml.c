/* Stands in for NVIDIA's libnvidia-ml.so.1, so that the real bindings run without a GPU.
 * FAKE_GPUS lists the cards' names, comma-separated. Card N has the UUID GPU-Naaaa.
 * The files $FAKE_GPU_DIR/compute-N and graphics-N list the pids that use it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_FOUND = 6, TOO_SMALL = 7 };
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu, compute; } Process;
typedef struct { unsigned long long total, free, used; } Memory;

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "999.1"); return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = 1;
  for (char *c = getenv("FAKE_GPUS"); *c; c++) *count += *c == ',';
  return OK;
}

/* A handle is the card's number plus one. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return OK; }

int nvmlDeviceGetHandleByUUID(char *uuid, long *card) {
  unsigned count;
  nvmlDeviceGetCount_v2(&count);
  *card = atoi(uuid + 4) + 1;
  return strstr(uuid, "aaaa") && *card <= count ? OK : NOT_FOUND;
}

int nvmlDeviceGetUUID(long card, char *text, unsigned size) {
  snprintf(text, size, "GPU-%ldaaaa", card - 1);
  return OK;
}

int nvmlDeviceGetName(long card, char *text, unsigned size) {
  char *name = getenv("FAKE_GPUS");
  while (--card) name = strchr(name, ',') + 1;
  snprintf(text, size, "%.*s", (int)strcspn(name, ","), name);
  return OK;
}

int nvmlDeviceGetMemoryInfo(long card, Memory *memory) {
  *memory = (Memory){.total = 81920ULL << 20, .used = (1000ULL * card) << 20};
  return OK;
}

int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) { *milliwatts = 250000; return OK; }

/* Card 1 is too hot. The others are at their power cap, as busy cards are. */
int nvmlDeviceGetCurrentClocksThrottleReasons(long card, unsigned long long *reasons) {
  *reasons = card == 2 ? 0x40 : 0x04;
  return OK;
}

static int list(const char *kind, long card, unsigned *count, Process *processes) {
  char path[4096];
  unsigned found = 0, pid;
  snprintf(path, sizeof path, "%s/%s-%ld", getenv("FAKE_GPU_DIR"), kind, card - 1);
  FILE *file = fopen(path, "r");
  for (; file && fscanf(file, "%u", &pid) == 1; found++)
    if (found < *count) processes[found] = (Process){.pid = pid};
  if (file) fclose(file);
  int result = found > *count ? TOO_SMALL : OK;
  *count = found;
  return result;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, Process *processes) {
  return list("compute", card, count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(long card, unsigned *count, Process *processes) {
  return list("graphics", card, count, processes);
}
