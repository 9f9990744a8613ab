// What the processor can do, asked when the program runs.
#pragma once

namespace md::cpu {

// Each is false on a processor of another family.
struct Features {
  bool avx2 = false;    // With FMA and F16C.
  bool avx512 = false;  // F, BW, DQ and VL.
};

Features detectFeatures();

}  // namespace md::cpu
