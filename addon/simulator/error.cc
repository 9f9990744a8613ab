#include "simulator/error.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <exception>
#include <new>

namespace sim {

void fail(CUresult code, const char* detail) {
  throw Error{code, detail};
}

void fail(CUresult code, const std::string& detail) {
  throw Error{code, detail};
}

Error currentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory left for the simulator"};
  } catch (const std::exception& error) {
    return {CUDA_ERROR_UNKNOWN, error.what()};
  }
}

std::string format(const char* pattern, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, pattern);
  std::vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  return text;
}

std::string hex(uint64_t value) {
  return format("0x%" PRIx64, value);
}

}  // namespace sim
