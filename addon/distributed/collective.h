// One exchange between all the ranks of a job, as MPI and NCCL both see it.
#pragma once

#include <cstddef>
#include <stdexcept>

#include "kernels/dtype.h"
#include "runtime/device.h"

namespace md::distributed {

// The orders of these two are those of src/runtime/collectives/world.ts.
enum class Pattern { kAllReduce, kBroadcast, kAllGather };
enum class Reduction { kSum, kMean, kMax };

// It works in place. For kAllGather the memory has `count` elements for each rank, and this rank's
// are filled already.
struct Collective {
  Pattern pattern = Pattern::kBroadcast;
  Address address = 0;
  size_t count = 0;
  DType dtype = DType::kUInt8;
  Reduction reduction = Reduction::kSum;
  int root = 0;

  size_t bytes() const { return count * sizeOf(dtype); }
};

// The dtypes that both libraries reduce.
constexpr DTypeSet kReducedDTypes = dtypes::kFloat32 | setOf(DType::kFloat64) | dtypes::kIntegers;

struct Place {
  int rank = 0;
  int size = 1;
};

// A call of MPI or NCCL failed.
struct CommunicationError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace md::distributed
