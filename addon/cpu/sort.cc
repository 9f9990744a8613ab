// Argsort: a selection where few of a row's elements are wanted, and otherwise a radix sort.
#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/thread_pool.h"
#include "kernels/sorting.h"
#include "kernels/table.h"

namespace md::cpu {
namespace {

constexpr int kDigitBits = 11;
constexpr int kDigitValues = 1 << kDigitBits;

// Below this many entries, comparing them costs less than a radix sort's tables.
constexpr size_t kFewEntries = 256;

// Selection pays when at most one element in this many is wanted.
constexpr int64_t kSelectionRatio = 16;

// Sorts the rows of one thread. Elements are read as Value, float or int64_t, and a Word holds a
// key or a position.
template <typename Value, typename Word>
class RowSorter {
 public:
  explicit RowSorter(const Launch& launch)
      : out_(launch.operands[0]),
        in_(launch.operands[1]),
        inverted_(launch.scalars[0] != 0 ? std::numeric_limits<Word>::max() : 0) {}

  void sort(int64_t row) {
    const int64_t wanted = out_.shape[1];
    if (wanted * kSelectionRatio <= in_.shape[1]) {
      readFirst(row, wanted);
    } else {
      readAll(row);
    }
    if (entries_.size() < kFewEntries) {
      std::sort(entries_.begin(), entries_.end());
    } else {
      radixSort();
    }

    int64_t* out = static_cast<int64_t*>(out_.data) + row * wanted;
    for (int64_t i = 0; i < wanted; ++i)
      out[i] = static_cast<int64_t>(entries_[i].position);
  }

 private:
  using Entry = SortEntry<Word>;

  // Calls visit(entry) for each element of a row, in order.
  template <typename Visit>
  void forEachEntry(int64_t row, Visit visit) const {
    constexpr DType kRead = std::is_same_v<Value, float> ? DType::kFloat32 : DType::kInt64;
    const int64_t columns = in_.shape[1];
    for (int64_t at = 0; at < columns; at += kChunk) {
      const int64_t count = std::min(kChunk, columns - at);
      const void* first = advance(in_.data, in_.dtype, row * columns + at);
      Value buffer[kChunk];
      const Value* values = readAs(kRead, buffer, first, in_.dtype, count);

      // A loop of its own, so that it vectorises.
      Word keys[kChunk];
      for (int64_t i = 0; i < count; ++i)
        keys[i] = sortKey(values[i]) ^ inverted_;
      for (int64_t i = 0; i < count; ++i)
        visit(Entry{keys[i], static_cast<Word>(at + i)});
    }
  }

  void readAll(int64_t row) {
    entries_.resize(in_.shape[1]);
    Entry* entries = entries_.data();
    forEachEntry(row, [entries](Entry entry) { entries[entry.position] = entry; });
  }

  // Gathers candidates, and whenever there are twice as many as wanted drops the worse half. Soon
  // nearly every element is turned away by one comparison.
  void readFirst(int64_t row, size_t wanted) {
    entries_.clear();
    bool hasLimit = false;
    Word limit = 0;
    forEachEntry(row, [&](Entry entry) {
      if (hasLimit && entry.key >= limit) return;
      entries_.push_back(entry);
      if (entries_.size() < 2 * wanted) return;
      limit = keepFirst(wanted).key;
      hasLimit = true;
    });
  }

  // Leaves the entries that sort first, still in the order of their positions, and gives the one
  // that sorts last of those.
  Entry keepFirst(size_t count) {
    spare_ = entries_;
    std::nth_element(spare_.begin(), spare_.begin() + (count - 1), spare_.end());
    const Entry last = spare_[count - 1];
    const auto isLater = [last](Entry entry) { return last < entry; };
    entries_.erase(std::remove_if(entries_.begin(), entries_.end(), isLater), entries_.end());
    return last;
  }

  // Lowest digit first. Each pass keeps equals in order, and they begin in that of their positions.
  void radixSort() {
    spare_.resize(entries_.size());
    for (int shift = 0; shift < std::numeric_limits<Word>::digits; shift += kDigitBits) {
      const auto digitOf = [shift](Entry entry) { return (entry.key >> shift) % kDigitValues; };
      Word places[kDigitValues] = {};
      for (const Entry entry : entries_)
        ++places[digitOf(entry)];
      if (places[digitOf(entries_[0])] == entries_.size()) continue;

      Word before = 0;
      for (Word& place : places)
        before += std::exchange(place, before);
      for (const Entry entry : entries_)
        spare_[places[digitOf(entry)]++] = entry;
      entries_.swap(spare_);
    }
  }

  const Operand& out_;
  const Operand& in_;
  const Word inverted_;
  std::vector<Entry> entries_;
  std::vector<Entry> spare_;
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
