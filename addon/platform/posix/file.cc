#include "platform/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace md::platform {

File::File(int descriptor) : handle_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  if (handle_ < 0) throw std::system_error(errno, std::generic_category());
}

File::~File() {
  close(static_cast<int>(handle_));
}

size_t File::readAt(uint64_t offset, std::byte* target, size_t bytes) const {
  size_t done = 0;
  while (done < bytes) {
    const auto position = static_cast<off_t>(offset + done);
    const ssize_t got = pread(static_cast<int>(handle_), target + done, bytes - done, position);
    if (got == 0) break;
    if (got > 0) {
      done += got;
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category());
    }
  }
  return done;
}

LockResult tryLockFile(int descriptor) {
  while (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return LockResult::kBusy;
    if (errno != EINTR) return LockResult::kUnsupported;
  }
  return LockResult::kLocked;
}

bool renameOverOpenFile(const std::string& from, const std::string& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}

}  // namespace md::platform
