// All that the simulator asks of the operating system.
#pragma once

#include <cstdint>
#include <string>

namespace sim::host {

// Addresses that nothing else will be given, and that cannot be read. Null if the system refuses.
uint8_t* reserveAddresses(uint64_t size);

// Zeros, which take no memory until they are touched. Null if the system refuses.
uint8_t* mapPages(uint64_t size);
void unmapPages(uint8_t* pages, uint64_t size);

// Whether the host has pages at every address of the range.
bool isMapped(void* pointer, uint64_t size);

// As `process.env` has it now. Empty if it is not set.
std::string environmentVariable(const char* name);

}  // namespace sim::host
