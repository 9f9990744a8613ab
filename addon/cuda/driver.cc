#include "cuda/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/errors.h"

namespace md::cuda {
namespace {

template <typename Function>
void resolve(void* handle, const std::string& library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (function == nullptr) throw LibraryError(library + " has no function " + name);
}

std::string describe(Result (*lookUp)(Result, const char**), Result result) {
  const char* text = nullptr;
  return lookUp(result, &text) == kSuccess && text != nullptr ? text : "";
}

}  // namespace

DriverError::DriverError(const char* call, Result result, const std::string& resultName,
                         std::string log)
    : std::runtime_error(std::string(call) + " failed with " + resultName),
      call(call),
      result(result),
      resultName(resultName),
      log(std::move(log)) {}

bool DriverError::losesContext() const {
  return std::count(std::begin(kFatalResults), std::end(kFatalResults), result) > 0;
}

Driver Driver::open(const std::string& library) {
  // dlopen takes an empty name for the program itself.
  if (library.empty()) throw LibraryError("the name of the driver library is empty");

  // It is never closed: a driver keeps threads and exit handlers of its own.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw LibraryError(dlerror());

  Driver driver;
#define MD_RESOLVE_FUNCTION(name, ...) resolve(handle, library, #name, driver.name);
  MD_CUDA_FUNCTIONS(MD_RESOLVE_FUNCTION)
#undef MD_RESOLVE_FUNCTION
  return driver;
}

DriverError Driver::error(const char* call, Result result) const {
  std::string log = describe(cuGetErrorString, result);
  std::string name = describe(cuGetErrorName, result);
  // The stub fails every call, even those two.
  if (name.empty() && result == kErrorStubLibrary) name = "CUDA_ERROR_STUB_LIBRARY";
  if (name.empty()) name = "CUDA error " + std::to_string(result);
  return {call, result, name, std::move(log)};
}

}  // namespace md::cuda
