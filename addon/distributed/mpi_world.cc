#include "distributed/mpi_world.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace md::distributed {
namespace {

// MPI counts in an int. It also allocates a second buffer for each reduction, which at this size
// is reused, and stays in the processor's cache.
constexpr size_t kChunkBytes = 1 * kMiB;

// FNV-1a, which unlike std::hash is the same on every platform.
int64_t hashOf(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return static_cast<int64_t>(hash);
}

// MPI_MAX may drop a NaN, and on some ranks only. So floats are compared as integers of the same
// order, in which NaN is the largest. Flipping the bits twice restores them.
template <typename Float>
void flipNegatives(Float* data, size_t count) {
  using Bits = std::conditional_t<sizeof(Float) == 4, int32_t, int64_t>;
  for (size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, &data[i], sizeof(bits));
    if (bits < 0) bits ^= std::numeric_limits<Bits>::max();
    std::memcpy(&data[i], &bits, sizeof(bits));
  }
}

template <typename Float>
void makeNansPositive(Float* data, size_t count) {
  const auto isNan = [](Float value) { return std::isnan(value); };
  std::replace_if(data, data + count, isNan, std::numeric_limits<Float>::quiet_NaN());
}

}  // namespace

void MpiWorld::initialize() {
  const std::lock_guard lock(libraryMutex_);
  place_ = library_->initialize();
  isInitialized_ = true;
}

void MpiWorld::finalize() {
  const std::lock_guard lock(libraryMutex_);
  isInitialized_ = false;
  library_->finalize();
}

void MpiWorld::abort(int status) noexcept {
  const std::unique_lock lock(libraryMutex_, std::chrono::milliseconds(200));
  if (lock && isInitialized_) library_->abort(status);
}

template <typename Start>
void MpiWorld::complete(Polling polling, Start start) {
  if (isCancelled_) throw Cancelled();
  {
    const std::lock_guard lock(libraryMutex_);
    start();
  }
  const auto isDone = [this] {
    const std::lock_guard lock(libraryMutex_);
    return library_->isDone();
  };
  pollUntil(isDone, polling, isCancelled_);
}

Agreement MpiWorld::agree(const std::string& description, bool isOnGpu) {
  // One reduction gives the largest hash and, inverted, the smallest.
  const int64_t hash = hashOf(description);
  std::array<int64_t, 3> largest = {hash, ~hash, isOnGpu ? 0 : 1};
  complete(Polling::kBackingOff,
           [&] { library_->startMax(largest.data(), largest.size(), DType::kInt64); });

  if (largest[0] != ~largest[1]) return {gatherText(description), false};
  return {{}, largest[2] == 0};
}

std::vector<std::string> MpiWorld::gatherText(const std::string& text) {
  auto longest = static_cast<int64_t>(text.size());
  complete(Polling::kBackingOff, [&] { library_->startMax(&longest, 1, DType::kInt64); });

  const auto stride = static_cast<size_t>(longest) + 1;
  std::vector<char> padded(stride * place_.size);
  text.copy(&padded[stride * place_.rank], text.size());
  allGather(reinterpret_cast<std::byte*>(padded.data()), stride);

  std::vector<std::string> texts;
  for (size_t start = 0; start < padded.size(); start += stride) {
    texts.emplace_back(&padded[start]);
  }
  return texts;
}

template <typename T>
void MpiWorld::allReduce(T* data, size_t count, DType dtype, Reduction reduction) {
  constexpr size_t kChunk = kChunkBytes / sizeof(T);
  constexpr DType kInteger = sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;

  for (size_t first = 0; first < count; first += kChunk) {
    T* const chunk = data + first;
    const auto length = static_cast<int>(std::min(kChunk, count - first));
    if (reduction == Reduction::kMax) {
      if constexpr (std::is_floating_point_v<T>) {
        makeNansPositive(chunk, length);
        flipNegatives(chunk, length);
      }
      complete(Polling::kBusy, [&] { library_->startMax(chunk, length, kInteger); });
      if constexpr (std::is_floating_point_v<T>) flipNegatives(chunk, length);
      continue;
    }

    complete(Polling::kBusy, [&] { library_->startSum(chunk, length, dtype); });
    if (reduction == Reduction::kSum) continue;
    const auto ranks = static_cast<T>(place_.size);
    std::transform(chunk, chunk + length, chunk, [ranks](T sum) { return sum / ranks; });
  }
}

void MpiWorld::broadcast(std::byte* data, size_t bytes, int root) {
  for (size_t first = 0; first < bytes; first += kChunkBytes) {
    const auto length = static_cast<int>(std::min(kChunkBytes, bytes - first));
    complete(Polling::kBusy, [&] { library_->startBroadcast(data + first, length, root); });
  }
}

void MpiWorld::allGather(std::byte* data, size_t bytesPerRank) {
  if (bytesPerRank <= kChunkBytes) {
    const auto length = static_cast<int>(bytesPerRank);
    complete(Polling::kBusy, [&] { library_->startAllGather(data, length); });
    return;
  }
  for (int root = 0; root < place_.size; ++root) {
    broadcast(data + bytesPerRank * root, bytesPerRank, root);
  }
}

void MpiWorld::run(const Collective& collective) {
  const auto [pattern, address, count, dtype, reduction, root] = collective;
  if (pattern == Pattern::kBroadcast) {
    broadcast(reinterpret_cast<std::byte*>(address), collective.bytes(), root);
  } else if (pattern == Pattern::kAllGather) {
    allGather(reinterpret_cast<std::byte*>(address), collective.bytes());
  } else if (dtype == DType::kFloat32) {
    allReduce(reinterpret_cast<float*>(address), count, dtype, reduction);
  } else if (dtype == DType::kFloat64) {
    allReduce(reinterpret_cast<double*>(address), count, dtype, reduction);
  } else if (dtype == DType::kInt32) {
    allReduce(reinterpret_cast<int32_t*>(address), count, dtype, reduction);
  } else {
    allReduce(reinterpret_cast<int64_t*>(address), count, dtype, reduction);
  }
}

}  // namespace md::distributed
