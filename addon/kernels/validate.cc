// Holds a launch to its row of the table. It runs before every kernel, so it allocates nothing
// unless it fails.
#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>

#include "kernels/catalog.h"
#include "kernels/layout.h"
#include "kernels/quantization.h"
#include "kernels/table.h"

namespace md {
namespace {

using Kind = Operand::Kind;

constexpr int64_t kMaxWhole = int64_t{1} << 53;

// A view that repeats its elements may have far more of them than its buffer.
bool hasValidSizes(const Operand& view) {
  if (view.rank < 0 || view.rank > kMaxRank) return false;
  int64_t count = 1;
  bool overflows = false;
  bool empty = false;
  for (int d = 0; d < view.rank; ++d) {
    if (view.shape[d] < 0 || view.strides[d] < 0) return false;
    overflows |= __builtin_mul_overflow(count, view.shape[d], &count);
    empty |= view.shape[d] == 0;
  }
  return empty || (!overflows && count <= kMaxWhole);
}

bool repeatsElements(const Operand& view) {
  for (int d = 0; d < view.rank; ++d) {
    if (view.strides[d] == 0 && view.shape[d] > 1) return elementCount(view) > 0;
  }
  return false;
}

bool isDense(const Operand& view) {
  if (elementCount(view) == 0) return true;
  int64_t expected = 1;
  for (int d = view.rank - 1; d >= 0; --d) {
    if (view.shape[d] != 1 && view.strides[d] != expected) return false;
    expected *= view.shape[d];
  }
  return true;
}

DTypeSet allowedDTypes(const OperandRule& rule, DType shared) {
  if (rule.type == OperandRule::Type::kListed) return rule.listed;
  const bool counts = rule.type == OperandRule::Type::kTotal && !isFloat(shared);
  return setOf(counts ? DType::kInt64 : shared);
}

// The first operand that names a size sets it, and the later ones must agree.
class SizeMatcher {
 public:
  SizeMatcher() { sizes_.fill(kUnset); }

  bool matches(const OperandRule& rule, const Operand& view) {
    const int leadingRank = view.rank - static_cast<int>(rule.sizes.size());
    if (leadingRank < 0) return false;
    if (rule.hasLeadingSizes ? !matchesLeading(view, leadingRank) : leadingRank > 0) return false;

    const int64_t* size = view.shape + leadingRank;
    for (const auto& [symbol, positive, halved] : rule.sizes) {
      if (sizes_[symbol] == kUnset) sizes_[symbol] = *size;
      const int64_t rest = halved ? sizes_[symbol] - *size : sizes_[symbol];
      if (*size != rest || (positive && *size == 0)) return false;
      ++size;
    }
    return true;
  }

 private:
  static constexpr int64_t kUnset = -1;

  bool matchesLeading(const Operand& view, int rank) {
    if (leading_ == nullptr) {
      leading_ = view.shape;
      leadingRank_ = rank;
    }
    return rank == leadingRank_ && std::equal(leading_, leading_ + rank, view.shape);
  }

  std::array<int64_t, kMaxSymbols> sizes_;
  const int64_t* leading_ = nullptr;
  int leadingRank_ = 0;
};

// Gives a packed operand's sizes to `sizes` in values. Tells what is wrong with it, or null.
const char* faultOfPacked(const OperandRule& rule, Operand view, double bits, SizeMatcher& sizes) {
  if (bits != 4 && bits != 8) return "must have codes of 4 or 8 bits";
  if (reinterpret_cast<uintptr_t>(view.data) % kScaleBytes != 0) return "is at an odd address";
  if (view.rank == 0) return "has the wrong shape";

  const int bytes = blockBytes(static_cast<int>(bits));
  int64_t& length = view.shape[view.rank - 1];
  if (length % bytes != 0 || length > kMaxWhole) return "must have whole blocks in a row";
  length = length / bytes * kBlockValues;
  return sizes.matches(rule, view) ? nullptr : "has the wrong shape";
}

// What is wrong with an operand, or null.
const char* faultOf(const OperandRule& rule, const Operand& operand, DType shared,
                    const double* scalars, SizeMatcher& sizes) {
  if (operand.kind == Kind::kAbsent) return rule.optional ? nullptr : "is missing";
  if (!contains(allowedDTypes(rule, shared), operand.dtype)) return "has the wrong dtype";
  if (operand.kind == Kind::kConstant) return rule.constant ? nullptr : "must be a tensor";
  if (!hasValidSizes(operand)) return "has a negative size or stride, or too many elements";
  if (rule.packed) {
    if (const char* fault = faultOfPacked(rule, operand, scalars[0], sizes)) return fault;
  } else if (!sizes.matches(rule, operand)) {
    return "has the wrong shape";
  }
  if (rule.written && repeatsElements(operand)) return "is written, but repeats an element";
  if (!rule.strided && !isDense(operand)) return "must be contiguous";
  return nullptr;
}

bool isWhole(double value) {
  return value >= 0 && value < static_cast<double>(kMaxWhole) && std::trunc(value) == value;
}

[[noreturn]] void refuse(const CatalogEntry& entry, const std::string& subject, const char* fault) {
  throw std::invalid_argument(std::string("Invalid kernel launch of ") + entry.name + ": " +
                              subject + " " + fault);
}

}  // namespace

void validate(const Launch& launch) {
  const CatalogEntry& entry = entryOf(launch);
  const DType shared = sharedDType(launch);
  if (!contains(entry.dtypes, shared)) refuse(entry, "it", "does not take this dtype");

  SizeMatcher sizes;
  const Operand* operand = launch.operands;
  for (const OperandRule& rule : entry.operands) {
    if (const char* fault = faultOf(rule, *operand++, shared, launch.scalars, sizes)) {
      refuse(entry, rule.name, fault);
    }
  }
  for (; operand != std::end(launch.operands); ++operand) {
    if (operand->kind != Kind::kAbsent) refuse(entry, "it", "has too many operands");
  }

  // A row of the table can say that two sizes are equal, but not that one is the smaller.
  const bool sorts = launch.kernel == Kernel::kArgsort;
  if (sorts && launch.operands[0].shape[1] > launch.operands[1].shape[1]) {
    refuse(entry, "out", "has the wrong shape");
  }

  const double* scalar = launch.scalars;
  for (const ScalarRule& rule : entry.scalars) {
    if (rule.whole && !isWhole(*scalar)) refuse(entry, rule.name, "must be whole and below 2^53");
    ++scalar;
  }
}

}  // namespace md
