// Convolution: chooses a method from the shapes and strides, and divides the result among threads.
#include <algorithm>
#include <vector>

#include "cpu/cpu.h"
#include "cpu/gemm.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"
#include "cpu/winograd.h"

namespace md::cpu {
namespace {

// The dimensions of the operand `windows`.
enum Dimension { kBatch, kGroup, kChannel, kKernelRow, kKernelColumn, kRow, kColumn };

// How one side of the result is cut into tasks.
struct Cut {
  int64_t total;
  int64_t multiple;
  int64_t shares;

  Cut(int64_t size, int64_t unit, int64_t wanted)
      : total(size), multiple(unit), shares(std::min(wanted, divideUp(size, unit))) {}

  Range share(int64_t index) const { return evenShare(total, multiple, shares, index); }
};

// What one task computes: some filters of one group, on part of one image.
struct Part {
  void* out;           // At the first of those filters.
  const void* weight;  // The same.
  const void* windows;
  int64_t filters;
  Range places;  // Pixels or rows, as suits the method.
};

class Convolution {
 public:
  explicit Convolution(const Launch& launch)
      : out_(launch.operands[0]), weight_(launch.operands[1]), windows_(launch.operands[2]) {}

  void run() const {
    if (suitsWinograd()) {
      runWinograd();
    } else {
      runPacked();
    }
  }

 private:
  int64_t size(Dimension dimension) const { return windows_.shape[dimension]; }
  int64_t stride(Dimension dimension) const { return windows_.strides[dimension]; }
  int64_t filters() const { return weight_.shape[1]; }
  int64_t pixels() const { return size(kRow) * size(kColumn); }
  int64_t depth() const { return size(kChannel) * size(kKernelRow) * size(kKernelColumn); }

  // The transforms pay only when many filters, channels and pixels share them.
  bool suitsWinograd() const {
    const bool fits = size(kKernelRow) == 3 && size(kKernelColumn) == 3 &&
                      stride(kKernelRow) == stride(kRow) &&
                      stride(kKernelColumn) == stride(kColumn);
    const bool hasTiles = size(kRow) > 1 && size(kColumn) > 1 && pixels() >= 49;
    return fits && hasTiles && filters() >= 16 && size(kChannel) >= 16;
  }

  // How many tasks each group of each image should give, for every thread to get `perThread`.
  int64_t tasksWanted(int64_t perThread) const {
    const int64_t threads = threadCount();
    if (threads == 1) return 1;
    const int64_t wanted = divideUp(threads * perThread, size(kBatch) * size(kGroup));
    return static_cast<int64_t>(std::clamp(grains(), 1.0, static_cast<double>(wanted)));
  }

  // The work of one group of one image.
  double grains() const {
    return static_cast<double>(filters() * pixels()) * static_cast<double>(depth()) / kProductGrain;
  }

  template <typename Body>
  void forEachPart(const Cut& byFilters, const Cut& byPlaces, const Body& body) const {
    const DType dtype = out_.dtype;
    const int64_t parts = byFilters.shares * byPlaces.shares;
    const auto grain = static_cast<int64_t>(std::clamp(1 / grains(), 1.0, 64.0));
    parallelFor(size(kBatch) * size(kGroup) * parts, grain, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t matrix = task / parts;
        const int64_t image = matrix / size(kGroup);
        const int64_t group = matrix % size(kGroup);
        const Range own = byFilters.share(task % byFilters.shares);
        body(Part{advance(out_.data, dtype, (matrix * filters() + own.first) * pixels()),
                  advance(weight_.data, dtype, (group * filters() + own.first) * depth()),
                  advance(windows_.data, dtype, image * stride(kBatch) + group * stride(kGroup)),
                  own.count, byPlaces.share(task % parts / byFilters.shares)});
      }
    });
  }

  // The offset of each element of these dimensions, in row-major order.
  std::vector<int64_t> offsetsOf(Dimension first, Dimension last) const {
    std::vector<int64_t> offsets{0};
    for (int dimension = last; dimension >= first; --dimension) {
      const size_t inner = offsets.size();
      offsets.resize(inner * windows_.shape[dimension]);
      for (size_t i = inner; i < offsets.size(); ++i)
        offsets[i] = offsets[i - inner] + windows_.strides[dimension];
    }
    return offsets;
  }

  // A product of the filters and a matrix of windows, which is read only as it is packed.
  void runPacked() const {
    const Loops& inner = loops();
    const DType dtype = out_.dtype;
    const std::vector<int64_t> rows = offsetsOf(kChannel, kKernelColumn);
    const std::vector<int64_t> columns = offsetsOf(kRow, kColumn);

    // Tasks that share the pixels each read all the filters, and the others each pack all the
    // windows, which costs more.
    const bool manyPixels = pixels() >= filters();
    const Cut byPixels(pixels(), inner.panelWidth, manyPixels ? tasksWanted(4) : 1);
    const Cut byFilters(filters(), kRowMultiple, divideUp(tasksWanted(1), byPixels.shares));
    forEachPart(byFilters, byPixels, [&](const Part& part) {
      multiplyPacked(inner, {advance(part.out, dtype, part.places.first),
                             pixels(),
                             {part.weight, dtype, depth(), 1},
                             {part.windows, dtype, 0, 0},
                             nullptr,
                             part.filters,
                             part.places.count,
                             depth(),
                             {rows.data(), columns.data() + part.places.first}});
    });
  }

  void runWinograd() const {
    const Loops& inner = loops();
    const DType dtype = out_.dtype;
    // Each band of rows transforms the filters again, and each share of the filters its band. So
    // bands are as large as working memory allows, which grows with a pixel's inputs and results.
    constexpr int64_t kBandFloats = int64_t{192} * 1024;
    constexpr int64_t kBandFilters = 64;
    constexpr int64_t kFewestBandPixels = 384;
    const int64_t fewestBands = divideUp(pixels() * (size(kChannel) + kBandFilters), kBandFloats);
    const int64_t tasks = roundUp(fewestBands, tasksWanted(1));
    const Cut byRows(size(kRow), 2, std::clamp(pixels() / kFewestBandPixels, fewestBands, tasks));
    const Cut byFilters(filters(), std::max(inner.panelWidth, kMaxLanes),
                        divideUp(tasksWanted(1), byRows.shares));
    forEachPart(byFilters, byRows, [&](const Part& part) {
      convolveWinograd(inner, {advance(part.out, dtype, part.places.first * size(kColumn)),
                               pixels(),
                               part.weight,
                               advance(part.windows, dtype, part.places.first * stride(kRow)),
                               {stride(kChannel), stride(kRow), stride(kColumn)},
                               dtype,
                               part.filters,
                               size(kChannel),
                               part.places.count,
                               size(kColumn)});
    });
  }

  const Operand& out_;
  const Operand& weight_;
  const Operand& windows_;
};

void convolve(const Launch& launch) {
  Convolution(launch).run();
}

const bool kHasConvolve = kernels.add({Kernel::kConvolve}, convolve);

}  // namespace
}  // namespace md::cpu
