// NativeRuntime's methods for the process group. src/native/group-types.ts describes each.
#include <climits>
#include <utility>

#include "binding/completion.h"
#include "binding/errors.h"
#include "binding/runtime_state.h"
#include "binding/values.h"
#include "distributed/process_group.h"

namespace md::binding {
namespace {

using distributed::Collective;
using distributed::MpiLibrary;
using distributed::Pattern;
using distributed::ProcessGroup;
using distributed::Reduction;
using distributed::Request;

Runtime& runtimeOf(const Napi::CallbackInfo& info) {
  return *RuntimeState::of(info).runtime;
}

ProcessGroup::Done doneOf(const Napi::CallbackInfo& info, Napi::Value callback) {
  if (callback.IsUndefined()) return [] {};
  return makeCompletion(asFunction(callback), RuntimeState::of(info).runtime);
}

Napi::Value mpiVersion(const Napi::CallbackInfo& info) {
  return Napi::String::New(info.Env(), MpiLibrary::open(asString(info[0]))->version());
}

Napi::Value ncclVersion(const Napi::CallbackInfo& info) {
  const int version = distributed::nccl::Functions::open(asString(info[0])).version;
  return Napi::Value::From(info.Env(), version);
}

Napi::Value joinGroup(const Napi::CallbackInfo& info) {
  ProcessGroup::join(MpiLibrary::open(asString(info[0])), asString(info[1]), doneOf(info, info[2]));
  return {};
}

template <typename Enum>
Enum asEnum(Napi::Value value, Enum last) {
  const auto largest = static_cast<int64_t>(last);
  return static_cast<Enum>(toWhole(asNumber(value), "there is no such collective", largest));
}

void addCollective(Request& request, const Runtime& runtime, Napi::Object given) {
  const ProcessGroup& group = ProcessGroup::current();
  const int ranks = group.place().size;

  Collective collective;
  collective.pattern = asEnum(given.Get("pattern"), Pattern::kAllGather);
  collective.reduction = asEnum(given.Get("reduction"), Reduction::kMax);
  collective.dtype = toDType(asNumber(given.Get("dtype")));
  collective.count = asSize(given.Get("count"));
  const double root = asNumber(given.Get("root"));
  collective.root = static_cast<int>(toWhole(root, "the root is not a rank", ranks - 1));
  const bool isReducible = contains(distributed::kReducedDTypes, collective.dtype);
  require(collective.pattern != Pattern::kAllReduce || isReducible, "the dtype cannot be reduced");

  const Buffer& buffer = runtime.buffers().usable(asBufferId(given.Get("buffer")));
  require(buffer.hold != nullptr, "the buffer must be held first");
  const size_t offset = asSize(given.Get("offset")) * sizeOf(collective.dtype);
  const size_t parts = collective.pattern == Pattern::kAllGather ? ranks : 1;
  require(collective.bytes() <= buffer.bytes / parts, "the range lies outside its buffer");
  buffer.requireRange(offset, collective.bytes() * parts);
  collective.address = buffer.allocation.address + offset;

  const bool isOnHost = buffer.device->accelerator() == nullptr;
  require(isOnHost || buffer.device == group.connectedGpu(), "NCCL is not connected to that GPU");
  (isOnHost ? request.onHost : request.onGpu).push_back(collective);
  request.blocks.push_back(buffer.hold->block());
}

Napi::Value runCollectives(const Napi::CallbackInfo& info) {
  Request request;
  if (!info[0].IsUndefined()) request.description = asString(info[0]);
  request.isOnGpu = asBoolean(info[1]);
  for (const Napi::Object given : asVector(info[2], asObject)) {
    addCollective(request, runtimeOf(info), given);
  }
  ProcessGroup::current().run(std::move(request), doneOf(info, info[3]));
  return {};
}

Napi::Value connectGpus(const Napi::CallbackInfo& info) {
  const auto functions = distributed::nccl::Functions::open(asString(info[0]));
  auto* gpu = dynamic_cast<cuda::Gpu*>(&runtimeOf(info).device(asDeviceId(info[1])));
  require(gpu != nullptr, "the device is not a GPU");
  auto shared = std::static_pointer_cast<cuda::Gpu>(gpu->shared_from_this());
  ProcessGroup::current().connectGpus(functions, std::move(shared), doneOf(info, info[2]));
  return {};
}

Napi::Value leaveGroup(const Napi::CallbackInfo& info) {
  ProcessGroup::current().leave(asString(info[0]), doneOf(info, info[1]));
  return {};
}

std::chrono::milliseconds asMilliseconds(Napi::Value value) {
  return std::chrono::milliseconds(toWhole(asNumber(value), "expected milliseconds", INT_MAX));
}

Napi::Value finishGroupTask(const Napi::CallbackInfo& info) {
  ProcessGroup& group = ProcessGroup::current();
  const auto outcome = group.finish(asMilliseconds(info[0]));
  if (!outcome) return {};

  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("rank", group.place().rank);
  result.Set("texts", toArray(info.Env(), outcome->texts));
  result.Set("isOnGpuEverywhere", outcome->isOnGpuEverywhere);
  return result;
}

Napi::Value failGroup(const Napi::CallbackInfo& info) {
  const char* message = "the status must be from 1 to 255";
  const auto status = static_cast<int>(toWhole(asNumber(info[0]), message, UINT8_MAX));
  require(status > 0, message);
  ProcessGroup::current().fail(status, asMilliseconds(info[1]));
  return {};
}

}  // namespace

std::vector<Method> groupMethods() {
  return {
      {"mpiVersion", guarded<mpiVersion>},
      {"ncclVersion", guarded<ncclVersion>},
      {"joinGroup", guarded<joinGroup>},
      {"runCollectives", guarded<runCollectives>},
      {"connectGpus", guarded<connectGpus>},
      {"leaveGroup", guarded<leaveGroup>},
      {"finishGroupTask", guarded<finishGroupTask>},
      {"failGroup", guarded<failGroup>},
  };
}

}  // namespace md::binding
