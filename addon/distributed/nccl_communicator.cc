#include "distributed/nccl_communicator.h"

#include <utility>

namespace md::distributed {
namespace {

int typeOf(DType dtype) {
  if (dtype == DType::kFloat32) return nccl::kFloat32;
  if (dtype == DType::kFloat64) return nccl::kFloat64;
  return dtype == DType::kInt32 ? nccl::kInt32 : nccl::kInt64;
}

int operationOf(Reduction reduction) {
  if (reduction == Reduction::kSum) return nccl::kSum;
  return reduction == Reduction::kMean ? nccl::kAverage : nccl::kMax;
}

}  // namespace

NcclCommunicator::NcclCommunicator(const nccl::Functions& functions, std::shared_ptr<cuda::Gpu> gpu)
    : functions_(functions),
      gpu_(std::move(gpu)),
      stream_(gpu_->context()),
      computed_(gpu_->context(), Wait::kSpin),
      exchanged_(gpu_->context(), Wait::kSpin) {}

NcclCommunicator::~NcclCommunicator() {
  if (handle_ != nullptr) gpu_->context().cleanUp([this] { functions_.ncclCommAbort(handle_); });
}

nccl::UniqueId NcclCommunicator::makeId() {
  nccl::UniqueId id{};
  gpu_->context().use([&] { MD_NCCL_CALL(functions_, ncclGetUniqueId, &id); });
  return id;
}

void NcclCommunicator::connect(const nccl::UniqueId& id, Place place) {
  // NCCL takes its GPU from the context that is current.
  nccl::Handle made = nullptr;
  gpu_->context().use(
      [&] { MD_NCCL_CALL(functions_, ncclCommInitRank, &made, place.size, id, place.rank); });
  handle_ = made;
  rank_ = place.rank;
}

void NcclCommunicator::disconnect() {
  gpu_->context().cleanUp([this] { functions_.ncclCommDestroy(std::exchange(handle_, nullptr)); });
}

void NcclCommunicator::enqueue(const Collective& collective) {
  auto* const data = reinterpret_cast<std::byte*>(collective.address);
  const size_t bytes = collective.bytes();
  switch (collective.pattern) {
    case Pattern::kAllReduce:
      MD_NCCL_CALL(functions_, ncclAllReduce, data, data, collective.count,
                   typeOf(collective.dtype), operationOf(collective.reduction), handle_,
                   stream_.handle());
      break;
    case Pattern::kBroadcast:
      MD_NCCL_CALL(functions_, ncclBroadcast, data, data, bytes, nccl::kUInt8, collective.root,
                   handle_, stream_.handle());
      break;
    case Pattern::kAllGather:
      MD_NCCL_CALL(functions_, ncclAllGather, data + bytes * rank_, data, bytes, nccl::kUInt8,
                   handle_, stream_.handle());
      break;
  }
}

// A failure of the network shows only here: the kernels would wait for ever.
bool NcclCommunicator::isDone() {
  if (exchanged_.isDone()) return true;
  nccl::Result failure = nccl::kSuccess;
  MD_NCCL_CALL(functions_, ncclCommGetAsyncError, handle_, &failure);
  functions_.check("A collective of NCCL", failure);
  return false;
}

void NcclCommunicator::run(const std::vector<Collective>& collectives,
                           const CancelFlag& isCancelled) {
  cuda::Context& context = gpu_->context();
  computed_.record(context.computeStream());
  context.use([&] {
    MD_CUDA_CALL(context.driver(), cuStreamWaitEvent, stream_.handle(), computed_.handle(), 0);
    functions_.check("ncclGroupStart", functions_.ncclGroupStart());
    try {
      for (const Collective& collective : collectives) {
        enqueue(collective);
      }
    } catch (const CommunicationError&) {
      functions_.ncclGroupEnd();
      throw;
    }
    functions_.check("ncclGroupEnd", functions_.ncclGroupEnd());
  });
  exchanged_.record(stream_.handle());
  pollUntil([this] { return isDone(); }, Polling::kBackingOff, isCancelled);
}

}  // namespace md::distributed
