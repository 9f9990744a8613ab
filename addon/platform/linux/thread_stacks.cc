// musl gives a new thread 128 KiB of stack, where glibc gives megabytes and macOS 512 KiB. Kernels
// keep tiles on the stack, and std::thread cannot ask for more, so this raises the process's
// default.
#include <pthread.h>

#include <cstddef>

#if defined(__linux__) && !defined(__GLIBC__) && !defined(__ANDROID__)
namespace md::platform {
namespace {

constexpr size_t kStackBytes = size_t{2} << 20;

// Runs as the addon is loaded. musl never lowers its default.
__attribute__((constructor)) void enlargeThreadStacks() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace md::platform
#endif
