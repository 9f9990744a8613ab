// Lowers one kernel: lays out its variables, follows its control flow, and expands its calls.
#pragma once

#include <map>
#include <string_view>

#include "simulator/ptx/parse/syntax.h"
#include "simulator/ptx/program.h"

namespace sim::ptx {

// Where the variables of the global and constant spaces lie.
using Addresses = std::map<const syntax::Variable*, uint64_t>;

// Also fills in what the driver must know of the kernel.
Code lowerKernel(const syntax::Module& module, const syntax::Function& entry,
                 const Addresses& addresses, Kernel& kernel);

}  // namespace sim::ptx
