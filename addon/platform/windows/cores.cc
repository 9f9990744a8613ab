#include "platform/cores.h"

#include <algorithm>
#include <vector>

#include "platform/windows/system.h"

namespace md::platform {

// It counts within the process's processor group, which has at most 64 hardware threads.
int usableCores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  // A process with threads in several groups is given no mask.
  if (allowed == 0) allowed = ~DWORD_PTR{0};

  using Entry = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<Entry> entries(bytes / sizeof(Entry));
  GetLogicalProcessorInformation(entries.data(), &bytes);

  const auto isUsableCore = [&](const Entry& entry) {
    return entry.Relationship == RelationProcessorCore && (entry.ProcessorMask & allowed) != 0;
  };
  return std::max(1, static_cast<int>(std::count_if(entries.begin(), entries.end(), isUsableCore)));
}

}  // namespace md::platform
