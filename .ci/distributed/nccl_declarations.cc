// Compiles only if addon/distributed/nccl_library.h agrees with NVIDIA's header.
#include <nccl.h>

#include <type_traits>

#include "distributed/nccl_library.h"

namespace md::distributed::nccl {

// We pass each of NVIDIA's enumerations as an int, and have our own name for the id.
template <typename T>
struct Passed {
  using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
};

template <>
struct Passed<ncclResult_t*> {
  using Type = Result*;
};

template <>
struct Passed<ncclUniqueId> {
  using Type = UniqueId;
};

template <>
struct Passed<ncclUniqueId*> {
  using Type = UniqueId*;
};

template <typename Returned, typename... Parameters>
struct Passed<Returned (*)(Parameters...)> {
  using Type = typename Passed<Returned>::Type (*)(typename Passed<Parameters>::Type...);
};

#define MD_CHECK_FUNCTION(result, name, ...) \
  static_assert(std::is_same_v<Passed<decltype(&::name)>::Type, decltype(Functions::name)>, #name);
MD_NCCL_FUNCTIONS(MD_CHECK_FUNCTION)

static_assert(sizeof(ncclResult_t) == sizeof(int));
static_assert(sizeof(ncclDataType_t) == sizeof(int));
static_assert(sizeof(ncclRedOp_t) == sizeof(int));
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId));
static_assert(alignof(UniqueId) == alignof(ncclUniqueId));
static_assert(kOldestVersion == NCCL_VERSION(2, 10, 0));
static_assert(kSuccess == ncclSuccess);
static_assert(kSum == ncclSum);
static_assert(kMax == ncclMax);
static_assert(kAverage == ncclAvg);
static_assert(kUInt8 == ncclUint8);
static_assert(kInt32 == ncclInt32);
static_assert(kInt64 == ncclInt64);
static_assert(kFloat32 == ncclFloat32);
static_assert(kFloat64 == ncclFloat64);

}  // namespace md::distributed::nccl
