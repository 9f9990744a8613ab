// How this folder works. Each .cc file switches the compiler to one instruction set, defines a few
// primitives for it, and includes table.h, which builds every loop on them. All that is in an
// unnamed namespace, so the linker cannot hand one set's code to another.
//
// For the same reason, every header from outside this folder is included here, before the switch.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "cpu/loops.h"
#include "cpu/thread_pool.h"
#include "kernels/quantization.h"
#include "kernels/random.h"

#define MD_PRAGMA(text) _Pragma(#text)

// MD_INDEPENDENT goes before a loop whose iterations do not depend on each other, even in place.
#ifdef __clang__
#define MD_BEGIN_TARGET(features) \
  MD_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define MD_END_TARGET MD_PRAGMA(clang attribute pop)
#define MD_INDEPENDENT MD_PRAGMA(clang loop vectorize(assume_safety))
// Clang would warn of each such loop that calls libm, and so stays scalar.
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define MD_BEGIN_TARGET(features) MD_PRAGMA(GCC push_options) MD_PRAGMA(GCC target(features))
#define MD_END_TARGET MD_PRAGMA(GCC pop_options)
#define MD_INDEPENDENT MD_PRAGMA(GCC ivdep)
#endif

// Before a loop over an array of vectors, which stays in registers only if that loop is unrolled.
#define MD_UNROLL MD_PRAGMA(GCC unroll 16)
