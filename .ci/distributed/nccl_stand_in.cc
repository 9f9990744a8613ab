// A slow NCCL, written from NVIDIA's header, for simulated GPUs. The ranks meet in files, in the
// folder that the library is in, where each also lists its calls in "calls.RANK".
//
// It reads and writes only through the stream that it is given. The simulator runs a stream's work
// only when something waits for it, so a caller that leaves out a wait gets stale values.
//
// A copy of the library misbehaves in the way that its file is named for: see `isNamed`.
#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

struct ncclComm {
  int rank;
  int size;
  CUcontext context;
  int exchanges;
};

namespace {

using Bytes = std::string;

constexpr char kId[] = "the id that rank 0 made";

std::filesystem::path ownPath() {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(&ownPath), &library);
  return library.dli_fname;
}

bool isNamed(const std::string& name) {
  return ownPath().stem() == name;
}

std::string fileOf(const std::string& name, int rank) {
  return ownPath().parent_path() / (name + "." + std::to_string(rank));
}

void logCall(const ncclComm& comm, const char* call) {
  std::ofstream(fileOf("calls", comm.rank), std::ios::app) << call << '\n';
}

CUcontext currentContext() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

// Gives every rank's bytes, by rank.
std::vector<Bytes> gatherBytes(ncclComm& comm, const Bytes& own) {
  const std::string name = "exchange-" + std::to_string(comm.exchanges++);
  std::ofstream(fileOf("unfinished", comm.rank)) << own;
  std::filesystem::rename(fileOf("unfinished", comm.rank), fileOf(name, comm.rank));

  std::vector<Bytes> all;
  for (int rank = 0; rank < comm.size; ++rank) {
    while (!std::filesystem::exists(fileOf(name, rank))) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::ostringstream content;
    content << std::ifstream(fileOf(name, rank)).rdbuf();
    all.push_back(content.str());
  }
  return all;
}

size_t sizeOf(ncclDataType_t type) {
  if (type == ncclUint8) return 1;
  return type == ncclInt64 || type == ncclFloat64 ? 8 : 4;
}

template <typename T>
Bytes reduce(const std::vector<Bytes>& all, ncclRedOp_t operation) {
  Bytes result = all[0];
  for (size_t at = 0; at < result.size(); at += sizeof(T)) {
    T combined{};
    for (size_t rank = 0; rank < all.size(); ++rank) {
      T value;
      std::memcpy(&value, &all[rank][at], sizeof(T));
      if (operation != ncclMax) {
        combined += value;
      } else if (rank == 0 || value > combined || std::isnan(value)) {
        combined = value;
      }
    }
    if (operation == ncclAvg) combined /= static_cast<T>(all.size());
    std::memcpy(&result[at], &combined, sizeof(T));
  }
  return result;
}

// From pinned memory, so that the copy is only queued. That memory is never freed.
bool queueUpload(void* target, const Bytes& bytes, CUstream stream) {
  void* pinned = nullptr;
  if (cuMemHostAlloc(&pinned, bytes.size(), 0) != CUDA_SUCCESS) return false;
  bytes.copy(static_cast<char*>(pinned), bytes.size());
  const auto address = reinterpret_cast<CUdeviceptr>(target);
  return cuMemcpyHtoDAsync(address, pinned, bytes.size(), stream) == CUDA_SUCCESS;
}

template <typename Combine>
ncclResult_t run(const void* source, void* target, size_t bytes, ncclComm_t comm, CUstream stream,
                 Combine combine) {
  if (currentContext() != comm->context) return ncclInvalidUsage;
  Bytes own(bytes, 0);
  const auto address = reinterpret_cast<CUdeviceptr>(source);
  if (cuMemcpyDtoHAsync(own.data(), address, bytes, stream) != CUDA_SUCCESS) {
    return ncclInvalidArgument;
  }
  const std::vector<Bytes> all = gatherBytes(*comm, own);
  for (const Bytes& other : all) {
    if (other.size() != bytes) return ncclInvalidUsage;
  }
  return queueUpload(target, combine(all), stream) ? ncclSuccess : ncclInvalidArgument;
}

thread_local int openGroups = 0;

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "a remote error";
  return result == ncclInvalidUsage ? "invalid usage" : "an invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::memcpy(id->internal, kId, sizeof(kId));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  CUdevice device = 0;
  if (cuCtxGetDevice(&device) != CUDA_SUCCESS) return ncclInvalidUsage;
  if (std::memcmp(id.internal, kId, sizeof(kId)) != 0) return ncclInvalidArgument;

  ncclComm comm{rank, size, currentContext(), 0};
  const std::vector<Bytes> devices = gatherBytes(comm, std::to_string(device));
  for (int other = 1; other < size; ++other) {
    if (devices[other] == devices[other - 1]) return ncclInvalidUsage;
  }
  *made = new ncclComm(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  if (isNamed("hangs")) std::this_thread::sleep_for(std::chrono::hours(1));
  *error = isNamed("loses-the-network") ? ncclRemoteError : ncclSuccess;
  // Inside a group nothing has been queued yet, so there is nothing to wait for.
  return openGroups == 0 ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  logCall(*comm, "destroy");
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  logCall(*comm, "abort");
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  openGroups++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return --openGroups >= 0 ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  logCall(*comm, "allReduce");
  const auto combine = [&](const std::vector<Bytes>& all) {
    if (type == ncclFloat32) return reduce<float>(all, operation);
    if (type == ncclFloat64) return reduce<double>(all, operation);
    return type == ncclInt32 ? reduce<int32_t>(all, operation) : reduce<int64_t>(all, operation);
  };
  return run(source, target, count * sizeOf(type), comm, stream, combine);
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  logCall(*comm, "broadcast");
  const auto choose = [root](const std::vector<Bytes>& all) { return all.at(root); };
  return run(source, target, count * sizeOf(type), comm, stream, choose);
}

ncclResult_t ncclAllGather(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  logCall(*comm, "allGather");
  const auto join = [](const std::vector<Bytes>& all) {
    Bytes joined;
    for (const Bytes& each : all) {
      joined += each;
    }
    return joined;
  };
  return run(source, target, count * sizeOf(type), comm, stream, join);
}
