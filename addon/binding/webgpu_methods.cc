#include "binding/webgpu_methods.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "binding/errors.h"
#include "binding/values.h"
#include "webgpu/gpu.h"

namespace md::binding {
namespace {

webgpu::CommandQueue& queue() {
  return webgpu::CommandQueue::instance();
}

webgpu::Gpu& gpuOf(const Napi::CallbackInfo& info) {
  Device& device = RuntimeState::of(info).runtime->device(asDeviceId(info[0]));
  auto* gpu = dynamic_cast<webgpu::Gpu*>(&device);
  require(gpu != nullptr, "the device is not a WebGPU device");
  return *gpu;
}

Napi::Value openWebGpu(const Napi::CallbackInfo& info) {
  queue().awaitStart();
  Runtime& runtime = *RuntimeState::of(info).runtime;
  const DeviceId id = runtime.nextDeviceId();
  runtime.addDevice(std::make_shared<webgpu::Gpu>(asSize(info[0]), asSize(info[1])));
  return Napi::Value::From(info.Env(), id);
}

Napi::Value compileWebGpu(const Napi::CallbackInfo& info) {
  return Napi::Value::From(info.Env(), gpuOf(info).compile(asString(info[1]), asSize(info[2])));
}

Napi::Value dispatchWebGpu(const Napi::CallbackInfo& info) {
  const Numbers numbers = asNumbers(info[1]);
  const size_t length = asSize(info[2]);
  require(length <= numbers.length, "the command ends early");
  gpuOf(info).dispatch({numbers.data, length}, RuntimeState::of(info).runtime->buffers());
  return {};
}

Napi::Value claimStart(const Napi::CallbackInfo& info) {
  return Napi::Boolean::New(info.Env(), queue().claimStart());
}

Napi::Value awaitStart(const Napi::CallbackInfo& info) {
  return Napi::String::New(info.Env(), queue().awaitStart());
}

Napi::Value pauseForExit(const Napi::CallbackInfo& info) {
  return Napi::Boolean::New(info.Env(), queue().pauseForExit());
}

Napi::Value exitAtOnce(const Napi::CallbackInfo& info) {
  std::_Exit(static_cast<int>(toWhole(asNumber(info[0]), "expected an exit code", UCHAR_MAX)));
}

Napi::Value attach(const Napi::CallbackInfo& info) {
  const Napi::Env env = info.Env();
  const Napi::String name = Napi::String::New(env, "module-device");
  const auto finalize = [](napi_env, void*, void*) { queue().noteWorkerEnded(); };
  napi_threadsafe_function function = nullptr;
  const napi_status status =
      napi_create_threadsafe_function(env, asFunction(info[0]), nullptr, name, 0, 1, nullptr,
                                      finalize, nullptr, nullptr, &function);
  if (status != napi_ok) throw Napi::Error::New(env);
  queue().setWake(
      [function] { napi_call_threadsafe_function(function, nullptr, napi_tsfn_nonblocking); });
  return {};
}

Napi::Value announce(const Napi::CallbackInfo& info) {
  queue().announce(asString(info[0]));
  return {};
}

Napi::Value take(const Napi::CallbackInfo& info) {
  const std::vector<double> numbers = queue().take(asBoolean(info[0]));
  Napi::Float64Array batch = Napi::Float64Array::New(info.Env(), numbers.size());
  std::copy(numbers.begin(), numbers.end(), batch.Data());
  return batch;
}

Napi::Value readHost(const Napi::CallbackInfo& info) {
  const Bytes target = asBytes(info[1]);
  queue().readHost(asSize(info[0]), target.data, target.length);
  return {};
}

Napi::Value writeHost(const Napi::CallbackInfo& info) {
  const Bytes source = asBytes(info[1]);
  queue().writeHost(asSize(info[0]), source.data, source.length);
  return {};
}

Napi::Value complete(const Napi::CallbackInfo& info) {
  queue().complete(asSize(info[0]), asString(info[1]));
  return {};
}

int64_t asInt64(Napi::Value value) {
  int64_t number = 0;
  bool isExact = false;
  require(napi_get_value_bigint_int64(value.Env(), value, &number, &isExact) == napi_ok,
          "expected a bigint");
  return number;
}

Napi::Value raiseBadIndex(const Napi::CallbackInfo& info) {
  queue().raiseBadIndex(asInt64(info[0]), asInt64(info[1]));
  return {};
}

Napi::Value lose(const Napi::CallbackInfo& info) {
  queue().lose(asString(info[0]));
  return {};
}

Napi::Value noteWorkerEnded(const Napi::CallbackInfo& /*info*/) {
  queue().noteWorkerEnded();
  return {};
}

}  // namespace

std::vector<Method> webGpuMethods() {
  return {
      {"openWebGpu", guarded<openWebGpu>},
      {"compileWebGpu", guarded<compileWebGpu>},
      {"dispatchWebGpu", guarded<dispatchWebGpu>},
  };
}

Napi::Object makeWebGpuQueue(Napi::Env env) {
  const Method methods[] = {
      {"claimStart", guarded<claimStart>},
      {"awaitStart", guarded<awaitStart>},
      {"pauseForExit", guarded<pauseForExit>},
      {"exitAtOnce", guarded<exitAtOnce>},
      {"attach", guarded<attach>},
      {"announce", guarded<announce>},
      {"take", guarded<take>},
      {"readHost", guarded<readHost>},
      {"writeHost", guarded<writeHost>},
      {"complete", guarded<complete>},
      {"raiseBadIndex", guarded<raiseBadIndex>},
      {"lose", guarded<lose>},
      {"noteWorkerEnded", guarded<noteWorkerEnded>},
  };
  Napi::Object object = Napi::Object::New(env);
  for (const Method& method : methods) {
    object.Set(method.name, makeFunction(env, method.name, method.callback));
  }
  return object;
}

}  // namespace md::binding
