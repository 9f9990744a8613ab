// The rows of table.h and elementwise.h as data, and the checks that make any launch safe to run.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace md {

// What a row asks of one operand. table.h explains the words.
struct OperandRule {
  enum class Type { kShared, kTotal, kListed };

  struct Size {
    int symbol;  // Equal for the sizes that must be equal.
    bool positive;
    bool halved;
  };

  std::string name;
  bool hasLeadingSizes = false;  // `...`
  std::vector<Size> sizes;
  Type type = Type::kShared;
  DTypeSet listed = 0;
  bool written = false;
  bool strided = false;
  bool constant = false;
  bool optional = false;
  bool packed = false;
};

struct ScalarRule {
  std::string name;
  bool whole;
};

// The most distinct names of sizes in one row.
constexpr int kMaxSymbols = 16;

struct CatalogEntry {
  const char* name;  // As TypeScript spells it: "matmul", "logSoftmax", "add".
  Kernel kernel;
  int function;
  DTypeSet dtypes;
  std::vector<OperandRule> operands;
  std::vector<ScalarRule> scalars;
};

// The rows of table.h, and then those of elementwise.h.
const std::vector<CatalogEntry>& catalog();

const CatalogEntry& entryOf(const Launch& launch);

// The dtype that table.h calls T.
DType sharedDType(const Launch& launch);

// Throws std::invalid_argument unless the launch agrees with its row. Once every view is known to
// lie inside its buffer, a launch that passes touches nothing outside its views.
void validate(const Launch& launch);

// An index that a kernel refused to follow.
struct IndexError : std::out_of_range {
  IndexError(int64_t index, int64_t size)
      : std::out_of_range("index out of range"), index(index), size(size) {}

  int64_t index;
  int64_t size;
};

}  // namespace md
