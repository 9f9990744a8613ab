// What the simulator offers besides the driver's ABI: creating machines, counters, and fault
// injection.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#ifdef _WIN32
#define SIM_EXPORT extern "C" __declspec(dllexport)
#else
#define SIM_EXPORT extern "C" __attribute__((visibility("default")))
#endif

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
  uint64_t pinnedAllocations;  // From cuMemHostAlloc and cuMemHostRegister alike.
  uint64_t pinnedBytes;
  uint64_t streams;
  uint64_t events;
  uint64_t modules;
};

// Driver calls that cost the calling thread time on real hardware.
struct SimThreadCalls {
  uint64_t initializations;  // cuInit.
  uint64_t contextCreations;
  uint64_t contextSets;  // cuCtxSetCurrent and cuCtxPushCurrent.
  uint64_t moduleLoads;
  uint64_t allocations;     // cuMemAlloc.
  uint64_t pins;            // cuMemHostAlloc and cuMemHostRegister.
  uint64_t pageableCopies;  // Copies whose host memory is not pinned.
  uint64_t blockingWaits;   // Waits for an event that has CU_EVENT_BLOCKING_SYNC.
  uint64_t spinningWaits;   // All other waits, with those inside a synchronous copy.
};

struct SimActivity {
  SimThreadCalls thisThread;  // The thread that reads the counters.
  SimThreadCalls otherThreads;
  uint64_t peakPinnedBytes;
};

struct SimLaunch {
  std::string kernel;
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t dynamicSharedBytes;
};

enum SimCall : int { kSimAllocate, kSimCopy, kSimLaunch, kSimPin, kSimCallCount };

// Makes a machine with one GPU for each entry of `memory`, and returns its number. Until it is
// destroyed or a newer one is made, it is what cuInit, cuDeviceGetCount and cuDeviceGet see on this
// thread. Handles are unique across machines and work on any thread. A thread that has made no
// machine sees machine 0, which environment.h describes.
//
// `card` is a name from card.cc, or null for the generic card. An unknown name gives -1. Without
// `execute` it is a dry run: device memory is charged but not stored, and no kernel runs.
SIM_EXPORT int simCreateMachine(const uint64_t* memory, int deviceCount, bool peerAccess,
                                const char* card = nullptr, bool execute = true);

// Contexts that are still retained keep working until they are released. The functions below do
// nothing for a machine that has been destroyed.
SIM_EXPORT void simDestroyMachine(int machine);

// Has this thread see a machine that another made, and tells whether that still exists. With 0,
// it sees its own again.
SIM_EXPORT bool simSelectMachine(int machine);

SIM_EXPORT void simReadStats(int machine, SimStats* stats);
SIM_EXPORT void simReadResources(int machine, SimResources* resources);
SIM_EXPORT void simReadActivity(int machine, SimActivity* activity);

// Kernel launches are logged only between these two calls.
SIM_EXPORT void simStartLaunchLog(int machine);
SIM_EXPORT void simFinishLaunchLog(int machine, std::vector<SimLaunch>* launches);

// Whether the calling thread's context belongs to a dry run. A stand-in for a CUDA library asks, so
// that it can skip its arithmetic too.
SIM_EXPORT bool simIsDryRun();

// For an integrated GPU: the bytes of its RAM that hold cached files, by default half. The driver
// does not report them as free, but an allocation evicts them.
SIM_EXPORT void simSetPageCache(int machine, uint64_t bytes);

// Lets `after` calls of a kind pass, then fails the rest until the number returned is given to
// simStopFailing. These failures leave the context usable.
SIM_EXPORT int simStartFailing(int machine, SimCall call, uint64_t after);
SIM_EXPORT void simStopFailing(int machine, int failure);

// A real driver keeps modules, streams and events in GPU memory. From now on, making one is out of
// memory unless `bytes` are free on its GPU.
SIM_EXPORT void simRequireHeadroom(int machine, uint64_t bytes);

// Every call on that GPU fails until its context is released. Unlike a kernel's fault, this leaves
// the other GPUs working.
SIM_EXPORT void simLoseContext(int machine, int deviceIndex);
