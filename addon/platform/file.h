// What Node cannot do with files. A failure is a std::system_error whose code is an
// errno.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace md::platform {

// A handle of our own on a file, since the caller may close its descriptor at any time.
class File {
 public:
  explicit File(int descriptor);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // Gives the number of bytes read, which is short only at the end of the file. Several threads
  // may read at once.
  size_t readAt(uint64_t offset, std::byte* target, size_t bytes) const;

 private:
  intptr_t handle_;
};

enum class LockResult { kLocked, kBusy, kUnsupported };

// Takes an exclusive advisory lock without waiting. It belongs to this opening of the file, so it
// also excludes other threads, and the system drops it when that is closed or the process dies.
LockResult tryLockFile(int descriptor);

// Replaces `to` in one step even while it is open, which Node's rename does not on Windows. False
// if the file system, or whoever has it open, does not allow that.
bool renameOverOpenFile(const std::string& from, const std::string& to);

}  // namespace md::platform
