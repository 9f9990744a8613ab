// Argsort. Each block sorts a tile of a row in shared memory, and later passes merge these runs,
// several at a time. Every run is cut off after the k entries that are wanted, so for a small k
// little is left to merge.
#include "cuda/kernels/common.h"
#include "kernels/sorting.h"

namespace md::cuda {

constexpr int kLargestTile = 1024;
constexpr int kRunsPerMerge = 8;

using Entry = SortEntry<uint64_t>;

// A row as sorted runs. Run r stands for the columns from r * span on, and holds the first
// `capacity` of them in sorted order, or all if the row ends sooner.
struct Runs {
  Entry* entries;  // [rows, count, capacity]. Null for the last pass, which writes the result.
  int64_t span;
  int64_t count;
  int64_t capacity;
};

struct SortParameters {
  const void* in;
  int64_t* out;
  Runs from;  // Unused by the first pass, which reads `in`.
  Runs to;
  int64_t rows;
  int64_t columns;
  uint64_t inverted;  // All ones for a descending sort.
  DType inType;
};

#ifdef __CUDACC__

__device__ inline int64_t lengthOf(const SortParameters& p, const Runs& runs, int64_t run) {
  return min(runs.capacity, p.columns - run * runs.span);
}

__device__ inline void write(const SortParameters& p, int64_t offset, Entry entry) {
  if (p.to.entries) {
    p.to.entries[offset] = entry;
  } else {
    p.out[offset] = static_cast<int64_t>(entry.position);
  }
}

// Past the end of the row, an entry that sorts after every real one.
__device__ inline Entry readEntry(const SortParameters& p, int64_t row, int64_t column) {
  const auto position = static_cast<uint64_t>(column);
  if (column >= p.columns) return {UINT64_MAX, position};
  const int64_t offset = row * p.columns + column;
  const uint64_t key = isFloat(p.inType) ? sortKey(load<float>(p.in, p.inType, offset))
                                         : sortKey(load<int64_t>(p.in, p.inType, offset));
  return {key ^ p.inverted, position};
}

// Batcher's bitonic network, for a length that is a power of two. A thread compares one pair.
__device__ inline void sortTile(Entry* tile, int length) {
  const int pair = static_cast<int>(threadIdx.x);
  for (int size = 2; size <= length; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const int low = 2 * pair - (pair & (distance - 1));
      if (low < length) {
        const Entry first = tile[low];
        const Entry second = tile[low + distance];
        const bool ascends = (low & size) == 0;
        if ((second < first) == ascends) {
          tile[low] = second;
          tile[low + distance] = first;
        }
      }
      __syncthreads();
    }
  }
}

MD_KERNEL(kLargestTile / 2) sortTiles(const SortParameters p) {
  __shared__ Entry tile[kLargestTile];
  const auto length = static_cast<unsigned>(p.to.span);
  for (int64_t task = blockIdx.x; task < p.rows * p.to.count; task += gridDim.x) {
    const int64_t run = task % p.to.count;
    for (unsigned i = threadIdx.x; i < length; i += blockDim.x) {
      tile[i] = readEntry(p, task / p.to.count, run * length + i);
    }
    __syncthreads();
    sortTile(tile, static_cast<int>(length));
    // A thread reads only the places that it fills for its next task, so no barrier is needed.
    for (unsigned i = threadIdx.x; i < lengthOf(p, p.to, run); i += blockDim.x) {
      write(p, task * p.to.capacity + i, tile[i]);
    }
  }
}

__device__ inline int64_t countBefore(const Entry* run, int64_t length, Entry entry) {
  int64_t low = 0;
  int64_t high = length;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (run[middle] < entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A thread takes one entry. Its place is the number of entries that sort before it, in all the runs
// that are merged with its own.
MD_KERNEL(kBlockThreads) mergeRuns(const SortParameters p) {
  const Runs& from = p.from;
  forEachPosition(p.rows * from.count * from.capacity, [&](int64_t offset) {
    const int64_t row = offset / from.capacity / from.count;
    const int64_t run = offset / from.capacity % from.count;
    int64_t place = offset % from.capacity;
    if (place >= lengthOf(p, from, run)) return;

    const Entry entry = from.entries[offset];
    const int64_t merged = run / kRunsPerMerge;
    const int64_t end = min((merged + 1) * kRunsPerMerge, from.count);
    for (int64_t other = merged * kRunsPerMerge; other < end; ++other) {
      if (other == run) continue;
      const Entry* entries = from.entries + (row * from.count + other) * from.capacity;
      place += countBefore(entries, lengthOf(p, from, other), entry);
      if (place >= p.to.capacity) return;
    }
    write(p, (row * p.to.count + merged) * p.to.capacity + place, entry);
  });
}

#else

MD_DECLARE_PTX(sort)

namespace {

int tileFor(int64_t columns) {
  int tile = 1;
  while (tile < columns && tile < kLargestTile)
    tile *= 2;
  return tile;
}

// Sets p.to for runs of `span` columns, and gives the memory that they need, if any.
std::unique_ptr<Scratch> planRuns(ComputeContext& context, SortParameters& p, int64_t span,
                                  int64_t wanted) {
  p.to = {nullptr, span, divideUp(p.columns, span), std::min(span, wanted)};
  if (p.to.count == 1) return nullptr;
  const int64_t entries = p.rows * p.to.count * p.to.capacity;
  auto memory = std::make_unique<Scratch>(context, entries * sizeof(Entry));
  p.to.entries = asPointer<Entry>(memory->address());
  return memory;
}

void queueArgsort(ComputeContext& context, const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& in = launch.operands[1];
  const int64_t wanted = out.shape[1];
  SortParameters p{};
  p.in = in.data;
  p.inType = in.dtype;
  p.out = static_cast<int64_t*>(out.data);
  p.rows = in.shape[0];
  p.columns = in.shape[1];
  p.inverted = launch.scalars[0] != 0 ? UINT64_MAX : 0;

  const int tile = tileFor(p.columns);
  auto memory = planRuns(context, p, tile, wanted);
  const Grid tiles = {p.rows * p.to.count, std::max(tile / 2, kWarpSize)};
  queue(context, {ptx::sort, "sortTiles"}, tiles, p);

  while (p.to.count > 1) {
    p.from = p.to;
    auto next = planRuns(context, p, p.from.span * kRunsPerMerge, wanted);
    const int64_t entries = p.rows * p.from.count * p.from.capacity;
    queue(context, {ptx::sort, "mergeRuns"}, coverThreads(entries), p);
    memory = std::move(next);
  }
}

const bool kHasArgsort = kernels.add({Kernel::kArgsort}, queueArgsort);

}  // namespace

#endif

}  // namespace md::cuda
