// Scaled dot-product attention: reads the launch, and chooses a way to compute it.
#include "cpu/attention.h"

#include "cpu/convert.h"
#include "cpu/kernels.h"

namespace md::cpu {
namespace {

// Up to here, a panel would be mostly empty lanes.
constexpr int64_t kFewQueries = 4;

// The last two dimensions of an operand, at an index in each of those before.
Matrix matrixAt(const Operand& operand, const int64_t (&index)[3]) {
  if (operand.kind == Operand::Kind::kAbsent) return {};
  const int rows = operand.rank - 2;
  if (operand.data == nullptr) return {nullptr, operand.dtype, 0, 0};
  int64_t offset = 0;
  for (int d = 0; d < rows; ++d)
    offset += index[d] * operand.strides[d];
  return {advance(operand.data, operand.dtype, offset), operand.dtype, operand.strides[rows],
          operand.strides[rows + 1]};
}

void attend(const Launch& launch) {
  const Attention attention(launch);
  if (attention.queries <= kFewQueries) {
    attendBySplitKeys(loops(), attention);
  } else {
    attendByPanels(loops(), attention);
  }
}

const bool kHasAttention = kernels.add({Kernel::kAttention}, attend);

}  // namespace

Attention::Attention(const Launch& launch)
    : operands(launch.operands),
      keyHeads(operands[0].shape[0] * operands[0].shape[1]),
      group(operands[0].shape[2]),
      queries(operands[0].shape[3]),
      keys(operands[2].shape[2]),
      size(operands[2].shape[3]),
      width(operands[0].shape[4]),
      scale(static_cast<float>(launch.scalars[0])),
      causal(launch.scalars[1] != 0) {}

AttentionHead Attention::head(int64_t keyHead, int64_t member) const {
  const int64_t perBatch = operands[0].shape[1];
  const int64_t index[] = {keyHead / perBatch, keyHead % perBatch, member};
  const auto at = [&](int operand) { return matrixAt(operands[operand], index); };
  return {at(0), at(1), at(2), at(3), at(4), at(5)};
}

void AttentionHead::finish(int64_t row, float* mixed, int64_t width, float total) const {
  const float share = total == 0 ? 0 : 1 / total;
  for (int64_t i = 0; i < width; ++i)
    mixed[i] *= share;

  // A Matrix is for reading, but this one is a view of the launch's result.
  void* const target = const_cast<void*>(out.from(row, 0).data);
  if (out.columnStride == 1) {
    convert(target, out.dtype, mixed, DType::kFloat32, width);
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    void* const element = advance(target, out.dtype, i * out.columnStride);
    convert(element, out.dtype, mixed + i, DType::kFloat32, 1);
  }
}

}  // namespace md::cpu
