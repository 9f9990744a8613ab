// The calls of src/native/webgpu-types.ts.
#pragma once

#include <napi.h>

#include <vector>

#include "binding/runtime_state.h"

namespace md::binding {

// Those of a runtime.
std::vector<Method> webGpuMethods();

// Those of the process's one command queue.
Napi::Object makeWebGpuQueue(Napi::Env env);

}  // namespace md::binding
