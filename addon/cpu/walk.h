// Walks the elements of strided views in row-major order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/layout.h"

namespace md::cpu {

// A position in the first `rank` dimensions of a layout, as an offset into each operand.
template <int kOperands>
class Cursor {
 public:
  Cursor(const Layout<kOperands>& layout, int rank, int64_t position)
      : layout_(layout), rank_(rank) {
    for (int d = rank - 1; d >= 0 && position > 0; --d) {
      step(d, position % layout.shape[d]);
      position /= layout.shape[d];
    }
  }

  int64_t operator[](int operand) const { return offsets_[operand]; }

  void next() {
    for (int d = rank_ - 1; d >= 0; --d) {
      if (index_[d] + 1 < layout_.shape[d]) {
        step(d, 1);
        return;
      }
      step(d, -index_[d]);
    }
  }

 private:
  void step(int dimension, int64_t steps) {
    index_[dimension] += steps;
    for (int i = 0; i < kOperands; ++i)
      offsets_[i] += steps * layout_.strides[i][dimension];
  }

  const Layout<kOperands>& layout_;
  int rank_;
  int64_t index_[kMaxRank] = {};
  int64_t offsets_[kOperands] = {};
};

// Calls body(offsets, count) for elements [begin, end), in runs of at most `longest` along the last
// dimension.
template <int kOperands, typename Body>
void forEachRun(const Layout<kOperands>& layout, int64_t begin, int64_t end, int64_t longest,
                const Body& body) {
  const int last = layout.rank - 1;
  const int64_t length = layout.shape[last];
  Cursor<kOperands> row(layout, last, begin == 0 ? 0 : begin / length);
  int64_t column = begin == 0 ? 0 : begin % length;
  while (begin < end) {
    const int64_t count = std::min(std::min(length - column, end - begin), longest);
    int64_t offsets[kOperands];
    for (int i = 0; i < kOperands; ++i)
      offsets[i] = row[i] + column * layout.strides[i][last];
    body(offsets, count);
    begin += count;
    column += count;
    if (column == length) {
      column = 0;
      row.next();
    }
  }
}

}  // namespace md::cpu
