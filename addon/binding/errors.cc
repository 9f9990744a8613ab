#include "binding/errors.h"

#include <new>

#include "cuda/driver.h"
#include "kernels/catalog.h"
#include "platform/library.h"
#include "runtime/errors.h"
#include "webgpu/command_queue.h"

namespace md::binding {
namespace {

Napi::Object failure(Napi::Env env, const char* kind, const std::exception& cause) {
  Napi::Object error = Napi::Error::New(env, cause.what()).Value();
  error.Set("kind", kind);
  return error;
}

Napi::Object memoryFailure(Napi::Env env, const MemoryError& cause) {
  Napi::Object error = failure(env, "memory", cause);
  error.Set("device", cause.device);
  error.Set("bytes", cause.bytes);
  return error;
}

Napi::Object translateCurrentException(Napi::Env env) {
  try {
    throw;
  } catch (const cuda::DriverError& cause) {
    Napi::Object error = failure(env, "cuda", cause);
    error.Set("call", cause.call);
    error.Set("result", cause.result);
    error.Set("resultName", cause.resultName);
    error.Set("lost", cause.losesContext());
    error.Set("log", cause.log);
    return error;
  } catch (const webgpu::DeviceError& cause) {
    Napi::Object error = failure(env, "webgpu", cause);
    error.Set("lost", cause.isLost);
    return error;
  } catch (const IndexError& cause) {
    Napi::Object error = failure(env, "index", cause);
    error.Set("index", cause.index);
    error.Set("size", cause.size);
    return error;
  } catch (const FileError& cause) {
    Napi::Object error = failure(env, "file", cause);
    error.Set("piece", cause.piece);
    error.Set("errno", cause.code);
    return error;
  } catch (const MemoryError& cause) {
    return memoryFailure(env, cause);
  } catch (const std::bad_alloc&) {
    return memoryFailure(env, MemoryError(kHostId, 0));
  } catch (const platform::LibraryError& cause) {
    return failure(env, "library", cause);
  } catch (const Cancelled& cause) {
    return failure(env, "cancelled", cause);
  } catch (const Napi::Error& cause) {
    return cause.Value();
  } catch (const std::invalid_argument& cause) {
    return Napi::TypeError::New(env, cause.what()).Value();
  } catch (const std::exception& cause) {
    return Napi::Error::New(env, cause.what()).Value();
  }
}

}  // namespace

void throwInJavaScript(napi_env env) noexcept {
  try {
    napi_throw(env, translateCurrentException(env));
  } catch (...) {
    // The thread is being terminated, and can no longer make or catch an error.
  }
}

Napi::Function makeFunction(Napi::Env env, const char* name, napi_callback callback, void* data) {
  napi_value function = nullptr;
  const napi_status status =
      napi_create_function(env, name, NAPI_AUTO_LENGTH, callback, data, &function);
  if (status != napi_ok) throw Napi::Error::New(env);
  return {env, function};
}

}  // namespace md::binding
