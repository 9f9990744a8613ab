// The host's share of a transfer: reading files, copying and casting.
#pragma once

#include <cstddef>
#include <vector>

#include "runtime/transfer/plan.h"

namespace md {

class HostStep {
 public:
  // A staging buffer stands in for each end that is on an accelerator, and is null otherwise.
  // Throws FileError.
  void run(const Fragment& fragment, const std::byte* sourceStaging, std::byte* targetStaging);

 private:
  void castFromFile(const Fragment& fragment, std::byte* target);

  std::vector<std::byte> scratch_;
};

}  // namespace md
