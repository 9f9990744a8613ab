// Winograd's F(2x2, 3x3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
// A tile of 2x2 results depends on a patch of 4x4 pixels. Patches and filters are each transformed
// to 16 numbers, which go to 16 planes. Each plane is a matrix product, [tiles, channels] by
// [channels, filters], and a third transform turns a tile's 16 sums into its results.
#include "cpu/winograd.h"

#include <algorithm>

#include "cpu/convert.h"
#include "cpu/gemm.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"

namespace md::cpu {
namespace {

constexpr int64_t kPlanes = 16;
constexpr int64_t kFilterSize = 9;

// The channels whose filters are transformed and multiplied at a time, in the level 2 cache.
constexpr int64_t kChannelStep = 128;

// The channels of a panel of filters that are transposed at a time, in the level 1 cache.
constexpr int64_t kStagedChannels = 16;

// Planes that were a power of two apart would compete for one set of the cache.
int64_t planeStride(int64_t floats) {
  return roundUp(floats, 2 * kMaxLanes) + kMaxLanes;
}

class Winograd {
 public:
  Winograd(const Loops& loops, const Convolution3x3& convolution)
      : loops_(loops),
        task_(convolution),
        across_(divideUp(task_.width, 2)),
        down_(divideUp(task_.height, 2)),
        paddedChannels_(roundUp(task_.channels, kMaxLanes)),
        channelStep_(std::min(task_.channels, kChannelStep)),
        step_(std::min(roundUp(task_.filters, kMaxLanes), filtersAtOnce())),
        patchStride_(planeStride(down_ * across_ * paddedChannels_)),
        filterStride_(planeStride(channelStep_ * step_)),
        sumStride_(planeStride(down_ * across_ * step_)),
        scratch_(kPlanes * (patchStride_ + filterStride_ + sumStride_) + stagedFloats()),
        patches_(scratch_.data()),
        filters_(patches_ + kPlanes * patchStride_),
        sums_(filters_ + kPlanes * filterStride_),
        staged_(sums_ + kPlanes * sumStride_) {}

  void run() const {
    transformImage();
    for (int64_t first = 0; first < task_.filters; first += step_) {
      const Range filters{first, std::min(step_, task_.filters - first)};
      for (int64_t channel = 0; channel < task_.channels; channel += channelStep_) {
        const Range channels{channel, std::min(channelStep_, task_.channels - channel)};
        transformFilters(filters, channels);
        multiplyPlanes(roundUp(filters.count, kMaxLanes), channels);
      }
      storeResults(filters.first, filters.count);
    }
  }

 private:
  // As many panels as stay in the level 2 cache.
  int64_t filtersAtOnce() const {
    const int64_t panel = std::max(loops_.panelWidth, kMaxLanes);
    return std::max<int64_t>(loops_.packFloats / (kPlanes * channelStep_ * panel), 1) * panel;
  }

  int64_t stagedRowStride() const { return (2 * across_ + 2) * paddedChannels_; }

  // The three steps use `staged_` one after another.
  int64_t stagedFloats() const {
    return std::max({(2 * down_ + 2) * stagedRowStride(),
                     kStagedChannels * kFilterSize * loops_.panelWidth,
                     2 * down_ * task_.width * step_});
  }

  // The transforms want the channels of a pixel side by side, and whole tiles.
  void transformImage() const {
    const auto [channelStride, rowStride, columnStride] = task_.imageStrides;
    const int64_t stride = stagedRowStride();
    if (task_.height % 2 != 0 || task_.width % 2 != 0 || task_.channels < paddedChannels_) {
      std::fill_n(staged_, (2 * down_ + 2) * stride, 0.0F);
    }
    for (int64_t y = 0; y < task_.height + 2; ++y) {
      const void* row = advance(task_.image, task_.dtype, y * rowStride);
      loops_.copyMatrix(staged_ + y * stride, paddedChannels_,
                        {row, task_.dtype, columnStride, channelStride}, task_.width + 2,
                        task_.channels);
    }
    for (int64_t y = 0; y < down_; ++y) {
      loops_.transformPatches(patches_ + y * across_ * paddedChannels_, patchStride_,
                              staged_ + 2 * y * stride, stride, across_, paddedChannels_);
    }
  }

  // Leaves each plane as Loops::pack would, with zeros for filters up to a multiple of kMaxLanes.
  void transformFilters(Range filters, Range channels) const {
    const Matrix all{task_.weight, task_.dtype, 1, task_.channels * kFilterSize};
    const Matrix weights = all.from(channels.first * kFilterSize, filters.first);
    const int64_t total = roundUp(filters.count, kMaxLanes);
    for (int64_t panel = 0; panel < total; panel += loops_.panelWidth) {
      const int64_t width = std::min(loops_.panelWidth, total - panel);
      const int64_t present = std::min(width, filters.count - panel);
      if (present < width) std::fill_n(staged_, kStagedChannels * kFilterSize * width, 0.0F);
      for (int64_t channel = 0; channel < channels.count; channel += kStagedChannels) {
        const int64_t count = std::min(kStagedChannels, channels.count - channel);
        if (present > 0) {
          loops_.copyMatrix(staged_, width, weights.from(channel * kFilterSize, panel),
                            count * kFilterSize, present);
        }
        loops_.transformFilters(filters_ + panel * channels.count + channel * width, filterStride_,
                                staged_, count, width);
      }
    }
  }

  void multiplyPlanes(int64_t width, Range channels) const {
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      float* sums = sums_ + plane * sumStride_;
      loops_.multiply({sums, width, patches_ + plane * patchStride_ + channels.first,
                       paddedChannels_, filters_ + plane * filterStride_, 0,
                       channels.first == 0 ? nullptr : sums, width, down_ * across_, width,
                       channels.count});
    }
  }

  void storeResults(int64_t first, int64_t count) const {
    const int64_t width = roundUp(count, kMaxLanes);
    for (int64_t y = 0; y < down_; ++y) {
      loops_.transformSums(staged_ + 2 * y * task_.width * width, task_.width,
                           sums_ + y * across_ * width, sumStride_, width);
    }
    const int64_t pixels = task_.height * task_.width;
    const Matrix results{staged_, DType::kFloat32, 1, width};
    void* out = advance(task_.out, task_.dtype, first * task_.filterStride);
    if (task_.dtype == DType::kFloat32) {
      loops_.copyMatrix(static_cast<float*>(out), task_.filterStride, results, count, pixels);
      return;
    }
    loops_.copyMatrix(sums_, pixels, results, count, pixels);
    for (int64_t filter = 0; filter < count; ++filter) {
      convert(advance(out, task_.dtype, filter * task_.filterStride), task_.dtype,
              sums_ + filter * pixels, DType::kFloat32, pixels);
    }
  }

  const Loops& loops_;
  const Convolution3x3& task_;
  const int64_t across_;  // Tiles.
  const int64_t down_;
  const int64_t paddedChannels_;
  const int64_t channelStep_;
  const int64_t step_;         // The filters that are multiplied at once.
  const int64_t patchStride_;  // From one plane to the next.
  const int64_t filterStride_;
  const int64_t sumStride_;
  const Scratch scratch_;
  float* const patches_;
  float* const filters_;
  float* const sums_;
  float* const staged_;
};

}  // namespace

void convolveWinograd(const Loops& loops, const Convolution3x3& convolution) {
  Winograd(loops, convolution).run();
}

}  // namespace md::cpu
