// Keeps C++ exceptions from reaching Node, where they would abort the process.
#pragma once

#include <napi.h>

namespace md::binding {

// Call in a `catch`. Throws the exception in JavaScript, with the fields of a NativeFailure.
void throwInJavaScript(napi_env env) noexcept;

// Wraps a function of the addon as a Node-API callback.
template <Napi::Value (*function)(const Napi::CallbackInfo&)>
napi_value guarded(napi_env env, napi_callback_info info) noexcept {
  try {
    return function(Napi::CallbackInfo(env, info));
  } catch (...) {
    throwInJavaScript(env);
    return nullptr;
  }
}

// `data` must outlive the function.
Napi::Function makeFunction(Napi::Env env, const char* name, napi_callback callback,
                            void* data = nullptr);

}  // namespace md::binding
