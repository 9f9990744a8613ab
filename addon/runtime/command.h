// Reads the arrays of numbers that describe launches and copies, as src/native/types.ts lays them
// out, and checks every view and range against its buffer.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/launch.h"
#include "runtime/buffer_table.h"
#include "runtime/transfer/piece.h"

namespace md {

struct Numbers {
  const double* data;
  size_t length;
};

// Fills in the operands and scalars. Every view must lie on `device`.
void readLaunch(Numbers command, const BufferTable& buffers, const Device& device, Launch& launch);

// Leaves out the pieces that would change nothing.
std::vector<Piece> readPieces(Numbers pieces, const BufferTable& buffers);

// `bytes` bytes of a buffer, as one end of a piece.
Place placeInBuffer(const BufferTable& buffers, BufferId id, uint64_t offset, uint64_t bytes);

}  // namespace md
