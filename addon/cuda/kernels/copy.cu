// Copies, fills, casts and `where`, for every dtype and any strides.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/pointwise_parameters.h"
#include "cuda/kernels/threads.cuh"

namespace md::cuda {

template <typename Bits>
__device__ Bits readBits(const Source& source, int64_t offset) {
  if (source.data == nullptr) return static_cast<Bits>(source.constant);
  return static_cast<const Bits*>(source.data)[offset];
}

MD_KERNEL(kBlockThreads) copyBits(const CopyParameters p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<2> at = locate(p.layout, position);
    if (p.size == kMaxCopySize) {
      static_assert(sizeof(uint4) == kMaxCopySize);
      static_cast<uint4*>(p.out)[at.of[0]] = static_cast<const uint4*>(p.in.data)[at.of[1]];
      return;
    }
    withBitsType(p.size, [&](auto bits) {
      using Bits = decltype(bits);
      static_cast<Bits*>(p.out)[at.of[0]] = readBits<Bits>(p.in, at.of[1]);
    });
  });
}

MD_KERNEL(kBlockThreads) where(const WhereParameters p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<4> at = locate(p.layout, position);
    const bool condition = p.condition[at.of[1]] != 0;
    withBitsType(p.size, [&](auto bits) {
      using Bits = decltype(bits);
      const Bits a = readBits<Bits>(p.a, at.of[2]);
      const Bits b = readBits<Bits>(p.b, at.of[3]);
      static_cast<Bits*>(p.out)[at.of[0]] = condition ? a : b;
    });
  });
}

template <typename Use>
__device__ void withAnyType(DType dtype, Use use) {
  switch (dtype) {
#define MD_CASE(enumerator, Stored) \
  case DType::enumerator:           \
    return use(Stored{});
    MD_DTYPES(MD_CASE)
#undef MD_CASE
  }
}

// Every dtype fits exactly in one of three, which takes 30 conversions in place of 100.
MD_KERNEL(kBlockThreads) castElements(const CastParameters p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<2> at = locate(p.layout, position);
    const auto write = [&](auto value) {
      withAnyType(p.outType, [&](auto stored) {
        using Stored = decltype(stored);
        static_cast<Stored*>(p.out)[at.of[0]] = cast<Stored>(value);
      });
    };
    const auto read = [&](auto stored) {
      return widen(static_cast<const decltype(stored)*>(p.in)[at.of[1]]);
    };

    if (isFloat(p.inType)) return write(withFloatType(p.inType, read));
    if (p.inType == DType::kFloat64) return write(read(double{}));
    int64_t whole = 0;
    withAnyType(p.inType, [&](auto stored) {
      if constexpr (std::is_integral_v<Widened<decltype(stored)>>) whole = read(stored);
    });
    write(whole);
  });
}

}  // namespace md::cuda
