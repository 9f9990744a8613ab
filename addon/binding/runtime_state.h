// What stands behind one NativeRuntime object, and the groups of methods that it is made of.
#pragma once

#include <napi.h>

#include <memory>
#include <string>
#include <vector>

#include "binding/lent_arrays.h"
#include "binding/weak_reference.h"
#include "runtime/runtime.h"

namespace md::binding {

struct Warning {
  size_t listener;
  const char* problem;
  std::string detail;
};

// Each method has this as its data, which is faster to reach than a wrapped `this`, and holds the
// JavaScript object that owns it. That object in turn holds what is referred to weakly here.
struct RuntimeState {
  std::shared_ptr<Runtime> runtime = std::make_shared<Runtime>();  // Shared with its copy jobs.
  WeakReference owner;
  WeakReference command;
  std::vector<WeakReference> bufferOwners;  // By buffer.
  std::vector<WeakReference> warningListeners;
  std::vector<Warning> warnings;
  LentArrays lentArrays;

  static RuntimeState& of(const Napi::CallbackInfo& info) {
    return *static_cast<RuntimeState*>(info.Data());
  }
};

struct Method {
  const char* name;
  napi_callback callback;
};

std::vector<Method> memoryMethods();
std::vector<Method> copyMethods();
std::vector<Method> deviceMethods();
std::vector<Method> sharingMethods();
std::vector<Method> groupMethods();

// Makes the class of the objects that `startCopy` returns, once for each environment.
void defineCopyJob(Napi::Env env);

}  // namespace md::binding
