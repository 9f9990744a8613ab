// The kernels by name, and the checks that make any launch safe to run.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "kernels/launch.h"

namespace md {

struct CatalogEntry {
  const char* name;  // As TypeScript spells it: "matmul", "logSoftmax", "add".
  Kernel kernel;
  int function;
};

// Every kernel, with one entry for each row of the elementwise table.
const std::vector<CatalogEntry>& catalog();

// Throws std::invalid_argument unless the operands are what launch.h asks for. Once every view is
// known to lie inside its buffer, a launch that passes touches nothing outside its views.
void validate(const Launch& launch);

// An index that a kernel refused to follow.
struct IndexError : std::out_of_range {
  IndexError(int64_t index, int64_t size)
      : std::out_of_range("index out of range"), index(index), size(size) {}

  int64_t index;
  int64_t size;
};

}  // namespace md
