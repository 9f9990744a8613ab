// The addon's entry point: the `Addon` interface of src/native/types.ts.
#include <napi.h>

#include <climits>

#include "binding/errors.h"
#include "binding/runtime_state.h"
#include "binding/values.h"
#include "binding/weak_table.h"
#include "binding/webgpu_methods.h"
#include "cpu/cpu.h"
#include "cpu/kernels.h"
#include "cuda/compute/families.h"
#include "kernels/catalog.h"
#include "platform/file.h"

namespace md::binding {
namespace {

// Gives `value` to the collector, which deletes it with the handle, or when the thread ends.
template <typename T>
Napi::External<T> makeOwner(Napi::Env env, std::unique_ptr<T> value) {
  const auto owner =
      Napi::External<T>::New(env, value.get(), [](Napi::Env, T* data) { delete data; });
  static_cast<void>(value.release());
  return owner;
}

Napi::Value createRuntime(const Napi::CallbackInfo& info) {
  const Napi::Env env = info.Env();
  asNumbers(info[0]);  // Its type is checked here, and not again on each launch.

  const auto external = makeOwner(env, std::make_unique<RuntimeState>());
  RuntimeState* state = external.Data();
  const Napi::Object owner = Napi::Object::New(env);
  hold(owner, external);
  hold(owner, info[0]);
  state->owner = WeakReference(owner);
  state->command = WeakReference(asObject(info[0]));

  const Napi::Object runtime = Napi::Object::New(env);
  for (const std::vector<Method>& group : {memoryMethods(), copyMethods(), deviceMethods(),
                                           sharingMethods(), groupMethods(), webGpuMethods()}) {
    for (const Method& method : group) {
      const Napi::Function function = makeFunction(env, method.name, method.callback, state);
      hold(function, owner);
      // Defined, since V8 turns an object that is assigned this many keys into a slow dictionary.
      runtime.DefineProperty(
          Napi::PropertyDescriptor::Value(method.name, function, napi_default_jsproperty));
    }
  }
  return runtime;
}

Napi::Value threadCount(const Napi::CallbackInfo& info) {
  return Napi::Value::From(info.Env(), cpu::threadCount());
}

Napi::Value setThreadCount(const Napi::CallbackInfo& info) {
  const char* message = "the number of threads must be a positive whole number";
  const auto count = static_cast<int>(toWhole(asNumber(info[0]), message, INT_MAX));
  require(count > 0, message);
  cpu::setThreadCount(count);
  return {};
}

Napi::Value instructionSets(const Napi::CallbackInfo& info) {
  return toArray(info.Env(), cpu::instructionSets());
}

Napi::Value useInstructionSet(const Napi::CallbackInfo& info) {
  cpu::useInstructionSet(asString(info[0]));
  return {};
}

Napi::Value tryLockFile(const Napi::CallbackInfo& info) {
  const auto descriptor = toWhole(asNumber(info[0]), "expected a file descriptor", INT_MAX);
  const platform::LockResult result = platform::tryLockFile(static_cast<int>(descriptor));
  if (result == platform::LockResult::kUnsupported) return {};
  return Napi::Boolean::New(info.Env(), result == platform::LockResult::kLocked);
}

Napi::Value renameOverOpenFile(const Napi::CallbackInfo& info) {
  const bool isRenamed = platform::renameOverOpenFile(asString(info[0]), asString(info[1]));
  return Napi::Boolean::New(info.Env(), isRenamed);
}

Napi::Value weaken(const Napi::CallbackInfo& info) {
  WeakTable& table = *static_cast<WeakTable*>(info.Data());
  return Napi::Number::New(info.Env(), static_cast<double>(table.add(asObject(info[0]))));
}

Napi::Value strengthen(const Napi::CallbackInfo& info) {
  const WeakTable& table = *static_cast<WeakTable*>(info.Data());
  const uint64_t id = asSize(info[0]);
  require(table.hasIssued(id), "expected a weak reference");
  return table.target(id);
}

void defineWeakReferences(Napi::Env env, Napi::Object exports) {
  const auto table = makeOwner(env, std::make_unique<WeakTable>());
  const Method methods[] = {{"weaken", guarded<weaken>}, {"strengthen", guarded<strengthen>}};
  for (const Method& method : methods) {
    const Napi::Function function = makeFunction(env, method.name, method.callback, table.Data());
    hold(function, table);
    exports.Set(method.name, function);
  }
}

Napi::Array kernelNames(Napi::Env env) {
  std::vector<std::string> names;
  for (const CatalogEntry& entry : catalog()) {
    names.emplace_back(entry.name);
  }
  return toArray(env, names);
}

template <typename Registry>
Napi::Object supportedDTypes(Napi::Env env, const Registry& registry) {
  auto sets = Napi::Object::New(env);
  for (const CatalogEntry& entry : catalog()) {
    sets.Set(entry.name, registry.supportedDTypes(entry));
  }
  return sets;
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  const Method functions[] = {
      {"createRuntime", guarded<createRuntime>},
      {"threadCount", guarded<threadCount>},
      {"setThreadCount", guarded<setThreadCount>},
      {"instructionSets", guarded<instructionSets>},
      {"useInstructionSet", guarded<useInstructionSet>},
      {"tryLockFile", guarded<tryLockFile>},
      {"renameOverOpenFile", guarded<renameOverOpenFile>},
  };
  for (const Method& function : functions) {
    exports.Set(function.name, makeFunction(env, function.name, function.callback));
  }
  exports.Set("kernelNames", kernelNames(env));
  exports.Set("cpuKernels", supportedDTypes(env, cpu::kernels));
  exports.Set("cudaKernels", supportedDTypes(env, cuda::kernels));
  exports.Set("webGpuQueue", makeWebGpuQueue(env));
  defineWeakReferences(env, exports);
  defineCopyJob(env);
  return exports;
}

}  // namespace

NODE_API_MODULE(module_device, initialize)

}  // namespace md::binding
