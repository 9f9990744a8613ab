// Collectives on one GPU's memory. They run on a stream of their own, after the kernels that were
// launched before, so that a rank which waits for a stalled one can still read from its GPU.
#pragma once

#include <memory>
#include <vector>

#include "cuda/gpu.h"
#include "cuda/resources.h"
#include "distributed/collective.h"
#include "distributed/nccl_library.h"
#include "distributed/poll.h"

namespace md::distributed {

class NcclCommunicator {
 public:
  NcclCommunicator(const nccl::Functions& functions, std::shared_ptr<cuda::Gpu> gpu);
  ~NcclCommunicator();
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // One rank makes the id, and all then connect with it, which blocks until they all have.
  nccl::UniqueId makeId();
  void connect(const nccl::UniqueId& id, Place place);

  // Returns once the results are in place, so later kernels need not wait for them.
  void run(const std::vector<Collective>& collectives, const CancelFlag& isCancelled);

  // The orderly end, which every rank makes. The destructor aborts instead, and waits for no one.
  void disconnect();

 private:
  void enqueue(const Collective& collective);
  bool isDone();

  const nccl::Functions functions_;
  const std::shared_ptr<cuda::Gpu> gpu_;
  cuda::Stream stream_;
  cuda::Event computed_;
  cuda::Event exchanged_;
  nccl::Handle handle_ = nullptr;
  int rank_ = 0;
};

}  // namespace md::distributed
