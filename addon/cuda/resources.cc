#include "cuda/resources.h"

#include "runtime/errors.h"

namespace md::cuda {

Event::Event(Context& context) : context_(context) {
  context.use(
      [&] { MD_CUDA_CALL(context.driver(), cuEventCreate, &handle_, kEventDisableTiming); });
}

Event::~Event() {
  context_.cleanUp([this] { context_.driver().cuEventDestroy_v2(handle_); });
}

void Event::record(StreamHandle stream) {
  context_.use([&] { MD_CUDA_CALL(context_.driver(), cuEventRecord, handle_, stream); });
}

void Event::synchronize() {
  context_.use([&] { MD_CUDA_CALL(context_.driver(), cuEventSynchronize, handle_); });
}

Stream::Stream(Context& context) : context_(context) {
  context.use(
      [&] { MD_CUDA_CALL(context.driver(), cuStreamCreate, &handle_, kStreamNonBlocking); });
}

Stream::~Stream() {
  context_.cleanUp([this] { context_.driver().cuStreamDestroy_v2(handle_); });
}

PinnedMemory::PinnedMemory(Context& context, size_t bytes, unsigned flags) : context_(context) {
  context.use([&] {
    const Result result = context.driver().cuMemHostAlloc(&data_, bytes, flags);
    if (result == kErrorOutOfMemory) throw MemoryError(kHostId, bytes);
    context.driver().check("cuMemHostAlloc", result);
  });
}

PinnedMemory::~PinnedMemory() {
  context_.cleanUp([this] { context_.driver().cuMemFreeHost(data_); });
}

}  // namespace md::cuda
