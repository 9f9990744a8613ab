// What the simulator offers besides the driver's ABI: making machines, counting and breaking
// things.
#pragma once

#include <cstdint>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

struct SimStats {
  // Driver calls that succeeded.
  uint64_t uploads;
  uint64_t downloads;
  uint64_t peerCopies;
  uint64_t bytesUploaded;
  uint64_t bytesDownloaded;
  uint64_t launches;
  uint64_t synchronizations;
};

// What a program holds now.
struct SimResources {
  uint64_t contexts;
  uint64_t allocations;
  uint64_t allocatedBytes;
  uint64_t pinnedAllocations;
  uint64_t pinnedBytes;
  uint64_t streams;
  uint64_t events;
  uint64_t modules;
};

enum SimCall : int { kSimAllocate, kSimCopy, kSimLaunch, kSimPin, kSimCallCount };

// Makes a machine with one GPU for each entry of `memory`, and returns its number. Until it is
// destroyed or a newer one is made, it is what cuInit, cuDeviceGetCount and cuDeviceGet see on this
// thread. Handles are unique across machines and work on any thread. A thread that has made no
// machine sees a default one, which has two GPUs of 1 GiB.
SIM_EXPORT int simCreateMachine(const uint64_t* memory, int deviceCount, bool peerAccess);

// Contexts that are still retained keep working until they are released. The functions below do
// nothing for a machine that has been destroyed.
SIM_EXPORT void simDestroyMachine(int machine);

SIM_EXPORT void simReadStats(int machine, SimStats* stats);
SIM_EXPORT void simReadResources(int machine, SimResources* resources);

// Lets `after` calls of a kind pass, then fails the rest until the number returned is given to
// simStopFailing. These failures leave the context usable.
SIM_EXPORT int simStartFailing(int machine, SimCall call, uint64_t after);
SIM_EXPORT void simStopFailing(int machine, int failure);

// A real driver keeps modules, streams and events in GPU memory. From now on, making one is out of
// memory unless `bytes` are free on its GPU.
SIM_EXPORT void simRequireHeadroom(int machine, uint64_t bytes);

// As after a kernel's crash: every call on that GPU fails until its context is released.
SIM_EXPORT void simLoseContext(int machine, int deviceIndex);
