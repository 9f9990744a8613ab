// Argsort: a selection where few of a row's elements are wanted, and otherwise a radix sort.
#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"
#include "kernels/sorting.h"
#include "kernels/table.h"

namespace md::cpu {
namespace {

// A radix sort's digits are narrower for a row that is shorter than the table of the wide ones.
constexpr int kWideDigit = 11;
constexpr int kNarrowDigit = 8;

// Below this many entries, comparing them costs less than a radix sort's tables.
constexpr int64_t kFewEntries = 64;

// Selection pays when at most one element in this many is wanted.
constexpr int64_t kSelectionRatio = 16;

// Lowest digit first. Each pass keeps equals in order, so the entries must begin in that of their
// positions. Gives whichever of the two arrays ends up sorted.
template <typename Word>
SortEntry<Word>* radixSort(SortEntry<Word>* entries, SortEntry<Word>* spare, int64_t count) {
  // Only the bits that vary above the least key need passes: few do for half types and integers.
  Word least = entries[0].key;
  for (int64_t i = 0; i < count; ++i)
    least = std::min(least, entries[i].key);
  Word varying = 0;
  for (int64_t i = 0; i < count; ++i)
    varying |= entries[i].key - least;
  if (varying == 0) return entries;

  const int width = count < (1 << kWideDigit) ? kNarrowDigit : kWideDigit;
  const Word mask = (Word{1} << width) - 1;
  const int end = 64 - __builtin_clzll(varying);
  for (int shift = __builtin_ctzll(varying); shift < end; shift += width) {
    const auto digitOf = [=](Word key) { return ((key - least) >> shift) & mask; };
    Word places[1 << kWideDigit];
    std::fill_n(places, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i)
      ++places[digitOf(entries[i].key)];

    Word before = 0;
    for (Word digit = 0; digit <= mask; ++digit)
      before += std::exchange(places[digit], before);
    for (int64_t i = 0; i < count; ++i)
      spare[places[digitOf(entries[i].key)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

// Sorts the rows of one thread. Elements are read as Value, float or int64_t, and a Word holds a
// key or a position.
template <typename Value, typename Word>
class RowSorter {
 public:
  explicit RowSorter(const Launch& launch)
      : out_(launch.operands[0]),
        in_(launch.operands[1]),
        inverted_(launch.scalars[0] != 0 ? std::numeric_limits<Word>::max() : 0),
        wanted_(out_.shape[1]),
        selects_(wanted_ * kSelectionRatio <= in_.shape[1]),
        capacity_(selects_ ? 2 * wanted_ : in_.shape[1]),
        memory_(2 * capacity_ * int64_t{sizeof(Entry) / sizeof(float)}),
        entries_(reinterpret_cast<Entry*>(memory_.data())),
        spare_(entries_ + capacity_) {}

  void sort(int64_t row) {
    const int64_t count = selects_ ? readCandidates(row) : readAll(row);
    const Entry* sorted = entries_;
    if (count < kFewEntries) {
      std::sort(entries_, entries_ + count);
    } else {
      sorted = radixSort(entries_, spare_, count);
    }
    int64_t* out = static_cast<int64_t*>(out_.data) + row * wanted_;
    std::transform(sorted, sorted + wanted_, out, [](Entry entry) { return entry.position; });
  }

 private:
  using Entry = SortEntry<Word>;

  // Calls visit(keys, position of the first, count) for each chunk of a row, in order.
  template <typename Visit>
  void forEachChunk(int64_t row, Visit visit) const {
    constexpr DType kRead = std::is_same_v<Value, float> ? DType::kFloat32 : DType::kInt64;
    const int64_t columns = in_.shape[1];
    for (int64_t at = 0; at < columns; at += kChunk) {
      const int64_t count = std::min(kChunk, columns - at);
      const void* first = advance(in_.data, in_.dtype, row * columns + at);
      Value buffer[kChunk];
      const Value* values = readAs(kRead, buffer, first, in_.dtype, count);
      Word keys[kChunk];
      for (int64_t i = 0; i < count; ++i)
        keys[i] = sortKey(values[i]) ^ inverted_;
      visit(keys, at, count);
    }
  }

  int64_t readAll(int64_t row) {
    forEachChunk(row, [this](const Word* keys, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        entries_[first + i] = {keys[i], static_cast<Word>(first + i)};
    });
    return capacity_;
  }

  // Whenever there are twice as many candidates as are wanted, the worse half goes. Soon nearly
  // every run of elements has none that is better than the worst, which a vector loop can tell.
  int64_t readCandidates(int64_t row) {
    constexpr int64_t kRun = 32;
    int64_t held = 0;
    Word worst = std::numeric_limits<Word>::max();
    forEachChunk(row, [&](const Word* keys, int64_t first, int64_t count) {
      for (int64_t run = 0; run < count; run += kRun) {
        const int64_t end = std::min(run + kRun, count);
        if (held >= wanted_ && !anyBelow(keys + run, end - run, worst)) continue;
        for (int64_t i = run; i < end; ++i) {
          if (held >= wanted_ && keys[i] >= worst) continue;
          entries_[held++] = {keys[i], static_cast<Word>(first + i)};
          if (held < capacity_) continue;
          worst = keepBetterHalf();
          held = wanted_;
        }
      }
    });
    return held;
  }

  static bool anyBelow(const Word* keys, int64_t count, Word limit) {
    Word found = 0;
    for (int64_t i = 0; i < count; ++i)
      found |= keys[i] < limit ? 1 : 0;
    return found != 0;
  }

  // They stay in the order of their positions. Gives the key of the worst of them.
  Word keepBetterHalf() {
    std::copy_n(entries_, capacity_, spare_);
    std::nth_element(spare_, spare_ + wanted_ - 1, spare_ + capacity_);
    const Entry worst = spare_[wanted_ - 1];
    int64_t kept = 0;
    for (int64_t i = 0; i < capacity_; ++i) {
      if (!(worst < entries_[i])) entries_[kept++] = entries_[i];
    }
    return worst.key;
  }

  const Operand& out_;
  const Operand& in_;
  const Word inverted_;
  const int64_t wanted_;
  const bool selects_;
  const int64_t capacity_;  // Of each of the two arrays.
  const Scratch memory_;
  Entry* const entries_;
  Entry* const spare_;
};

template <typename Value, typename Word>
void sortRows(const Launch& launch) {
  const Operand& in = launch.operands[1];
  const int64_t grain = itemsPerGrain(kCostlyGrain, in.shape[1]);
  parallelFor(in.shape[0], grain, [&](int64_t begin, int64_t end) {
    RowSorter<Value, Word> sorter(launch);
    for (int64_t row = begin; row < end; ++row)
      sorter.sort(row);
  });
}

void argsort(const Launch& launch) {
  const Operand& in = launch.operands[1];
  if (!isFloat(in.dtype)) {
    sortRows<int64_t, uint64_t>(launch);
  } else if (in.shape[1] <= UINT32_MAX) {
    sortRows<float, uint32_t>(launch);
  } else {
    sortRows<float, uint64_t>(launch);
  }
}

const bool kHasArgsort = kernels.add({Kernel::kArgsort}, argsort);

}  // namespace
}  // namespace md::cpu
