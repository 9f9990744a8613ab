#include "distributed/nccl_library.h"

#include "distributed/collective.h"
#include "platform/library.h"

namespace md::distributed::nccl {

Functions Functions::open(const std::string& library) {
  const platform::Library opened(library);
  Functions functions;
#define MD_FIND_FUNCTION(result, name, ...)                             \
  if (!opened.find(#name, functions.name)) {                            \
    throw platform::LibraryError("it is not NCCL, as it lacks " #name); \
  }
  MD_NCCL_FUNCTIONS(MD_FIND_FUNCTION)
#undef MD_FIND_FUNCTION

  functions.ncclGetVersion(&functions.version);
  if (functions.version < kOldestVersion)
    throw platform::LibraryError("it is older than NCCL 2.10");
  return functions;
}

void Functions::check(const char* call, Result result) const {
  if (result == kSuccess) return;
  throw CommunicationError(std::string(call) + " failed: " + ncclGetErrorString(result));
}

}  // namespace md::distributed::nccl
