// The part of NCCL that we call, declared here so that building needs no nccl.h. CI checks every
// signature and constant against that header.
#pragma once

#include <cstddef>
#include <string>

#include "cuda/driver.h"

// The same opaque type as in nccl.h.
struct ncclComm;

namespace md::distributed::nccl {

using Result = int;
using Handle = ncclComm*;

struct UniqueId {
  char bytes[128];
};

// 2.10 added kAverage.
constexpr int kOldestVersion = 21000;

constexpr Result kSuccess = 0;
constexpr int kSum = 0;
constexpr int kMax = 2;
constexpr int kAverage = 4;
constexpr int kUInt8 = 1;
constexpr int kInt32 = 2;
constexpr int kInt64 = 4;
constexpr int kFloat32 = 7;
constexpr int kFloat64 = 8;

// X(result, name, parameters)
#define MD_NCCL_FUNCTIONS(X)                                                                 \
  X(Result, ncclGetVersion, int*)                                                            \
  X(const char*, ncclGetErrorString, Result)                                                 \
  X(Result, ncclGetUniqueId, UniqueId*)                                                      \
  X(Result, ncclCommInitRank, Handle*, int, UniqueId, int)                                   \
  X(Result, ncclCommGetAsyncError, Handle, Result*)                                          \
  X(Result, ncclCommDestroy, Handle)                                                         \
  X(Result, ncclCommAbort, Handle)                                                           \
  X(Result, ncclGroupStart, void)                                                            \
  X(Result, ncclGroupEnd, void)                                                              \
  X(Result, ncclAllReduce, const void*, void*, size_t, int, int, Handle, cuda::StreamHandle) \
  X(Result, ncclBroadcast, const void*, void*, size_t, int, int, Handle, cuda::StreamHandle) \
  X(Result, ncclAllGather, const void*, void*, size_t, int, Handle, cuda::StreamHandle)

struct Functions {
  // Throws platform::LibraryError, also for a library that is too old.
  static Functions open(const std::string& library);

  // Throws CommunicationError.
  void check(const char* call, Result result) const;

  int version = 0;  // 22703 is 2.27.3.

#define MD_DECLARE_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  MD_NCCL_FUNCTIONS(MD_DECLARE_FUNCTION)
#undef MD_DECLARE_FUNCTION
};

#define MD_NCCL_CALL(functions, name, ...) (functions).check(#name, (functions).name(__VA_ARGS__))

}  // namespace md::distributed::nccl
