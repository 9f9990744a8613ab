// Turns JavaScript's doubles into integers. Each check is written so that NaN fails it.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"
#include "runtime/errors.h"

namespace md {

constexpr int64_t kMaxSafeInteger = (int64_t{1} << 53) - 1;

// Throws `message` unless `value` is a whole number from 0 to `largest`.
inline int64_t toWhole(double value, const char* message, int64_t largest = kMaxSafeInteger) {
  require(value >= 0 && value <= static_cast<double>(largest), message);
  const auto whole = static_cast<int64_t>(value);
  require(static_cast<double>(whole) == value, message);
  return whole;
}

inline uint32_t toUint32(double value, const char* message) {
  return static_cast<uint32_t>(toWhole(value, message, UINT32_MAX));
}

inline uint32_t toBufferId(double value) {
  return toUint32(value, "a buffer must be given by its number");
}

inline DType toDType(double value) {
  return static_cast<DType>(toWhole(value, "the dtype does not exist", kDTypeCount - 1));
}

}  // namespace md
