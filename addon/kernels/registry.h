// A back end's implementations of the kernels in table.h. Each source file registers its own, so
// there is no switch to extend.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "kernels/catalog.h"
#include "kernels/table.h"

namespace md {

// `Function` is the back end's signature for a kernel. A registry is initialised at compile time,
// so it is ready before the first registration runs.
template <typename Function>
class KernelRegistry {
 public:
  // Call it to initialise a global constant. `only` leaves out dtypes that the table allows.
  bool add(std::initializer_list<Kernel> kernels, Function* function,
           DTypeSet only = dtypes::kAny) noexcept {
    for (const Kernel kernel : kernels) {
      slots_[static_cast<int>(kernel)] = {function, only};
    }
    return true;
  }

  // The values of the kernel's dtype that this back end can run. Empty if it lacks the kernel.
  DTypeSet supportedDTypes(const CatalogEntry& entry) const {
    return slots_[static_cast<int>(entry.kernel)].only & entry.dtypes;
  }

  // For a validated launch. Throws std::invalid_argument if there is no such implementation.
  Function& find(const Launch& launch) const {
    const Slot& slot = slots_[static_cast<int>(launch.kernel)];
    if (slot.only == dtypes::kAny || contains(slot.only, sharedDType(launch))) {
      return *slot.function;
    }
    throw std::invalid_argument(std::string("This device has no kernel for ") +
                                entryOf(launch).name + " in this dtype");
  }

 private:
  struct Slot {
    Function* function = nullptr;
    DTypeSet only = 0;
  };

  Slot slots_[kKernelCount] = {};
};

}  // namespace md
