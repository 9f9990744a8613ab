#include "platform/cores.h"

#include <sys/sysctl.h>

#include <initializer_list>

namespace md::platform {

// Work is split evenly between threads, so one on an efficiency core would hold up the others.
// Level 0 is the fastest kind of core. macOS 11 has no levels.
int usableCores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t bytes = sizeof(cores);
    if (sysctlbyname(name, &cores, &bytes, nullptr, 0) == 0 && cores > 0) return cores;
  }
  return 1;
}

}  // namespace md::platform
