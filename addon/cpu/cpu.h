// What the CPU back end offers the rest of the addon. Every call is safe from any thread.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace md::cpu {

// Runs a validated launch to its end. Throws IndexError or std::bad_alloc.
void launch(const Launch& launch);

// Casts `count` consecutive elements on the calling thread, exactly as Kernel::kCopy does.
void convert(void* out, DType outType, const void* in, DType inType, int64_t count);

// The threads that share a launch. The default is the number of cores that the process may use.
int threadCount();
void setThreadCount(int count);

// The instruction sets that this machine can run, best first. The best is used unless told.
std::vector<std::string> instructionSets();
void useInstructionSet(const std::string& name);

}  // namespace md::cpu
