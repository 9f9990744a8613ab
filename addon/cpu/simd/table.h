// Gathers the loops of the instruction set whose primitives were defined before this file.
#pragma once

#include "cpu/simd/attention.h"
#include "cpu/simd/code_dots.h"
#include "cpu/simd/code_panels.h"
#include "cpu/simd/dots.h"
#include "cpu/simd/maps.h"
#include "cpu/simd/packing.h"
#include "cpu/simd/products.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/winograd.h"

#define MD_MAP_LOOP(Name, ...) mapFloats<md::Name##Row>,

// The members of Loops, in order.
#define MD_LOOPS(name)                                                                      \
  {                                                                                         \
    name, kPanelWidth, kPackFloats, {MD_ELEMENTWISE(MD_MAP_LOOP)}, choose, widenHalves,     \
        narrowToHalves, sum, max, softmax, logSoftmax, layerNorm, rmsNorm, multiplyPanel,   \
        softmaxPanel, exponentiate, rotate, copyMatrix, pack, gather, multiply, dotColumns, \
        combineRows, roundBlocks, dotQuantized, multiplyQuantized, transformFilters,        \
        transformPatches, transformSums, uniform, normal, sgd, adamW                        \
  }
