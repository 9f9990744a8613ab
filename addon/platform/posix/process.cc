#include "platform/process.h"

#include <cstdlib>

namespace md::platform {

void beforeLibrariesShutDown(void (*handler)()) {
  std::atexit(handler);
}

}  // namespace md::platform
