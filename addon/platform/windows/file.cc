#include "platform/file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include "platform/windows/system.h"

namespace md::platform {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// ReadFile counts in 32 bits, and network drives refuse very large reads.
constexpr size_t kLargestRead = size_t{16} << 20;

// A lock here keeps others from reading its range, so it covers one byte that no file reaches.
constexpr uint64_t kLockedByte = uint64_t{1} << 62;

using OwnedHandle = std::unique_ptr<void, decltype(&CloseHandle)>;

[[noreturn]] void fail(int code) {
  throw std::system_error(code, std::generic_category());
}

int errnoOf(DWORD error) {
  switch (error) {
    case ERROR_INVALID_HANDLE:
    case ERROR_ACCESS_DENIED:  // It was not opened for reading.
      return EBADF;
    case ERROR_INVALID_FUNCTION:
      return EISDIR;
    case ERROR_LOCK_VIOLATION:
      return EBUSY;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_NO_SYSTEM_RESOURCES:
      return ENOMEM;
    default:
      return EIO;
  }
}

// A descriptor is an index into a table of the host's own C runtime, which ours cannot see.
// Deno has no function that reads it.
const auto handleOf = reinterpret_cast<HANDLE (*)(int)>(hostFunction("uv_get_osfhandle"));

OVERLAPPED positionAt(uint64_t offset) {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return position;
}

HANDLE openForReading(int descriptor) {
  if (handleOf == nullptr) fail(ENOSYS);
  HANDLE original = handleOf(descriptor);
  if (original == INVALID_HANDLE_VALUE) fail(EBADF);

  // Reads take turns on Node's handle and its duplicates, but not on an overlapped one.
  HANDLE own = ReOpenFile(original, GENERIC_READ, kShareAll, FILE_FLAG_OVERLAPPED);
  if (own != INVALID_HANDLE_VALUE) return own;

  // A file that has been removed cannot be opened again.
  HANDLE process = GetCurrentProcess();
  if (!DuplicateHandle(process, original, process, &own, 0, FALSE, DUPLICATE_SAME_ACCESS)) {
    fail(errnoOf(GetLastError()));
  }
  return own;
}

// Gives 0 at the end of the file.
DWORD readOnce(HANDLE file, HANDLE finished, uint64_t offset, std::byte* target, DWORD bytes) {
  OVERLAPPED request = positionAt(offset);
  request.hEvent = finished;
  DWORD got = 0;
  const bool isBegun =
      ReadFile(file, target, bytes, nullptr, &request) || GetLastError() == ERROR_IO_PENDING;
  if (isBegun && GetOverlappedResult(file, &request, &got, TRUE)) return got;
  if (GetLastError() != ERROR_HANDLE_EOF) fail(errnoOf(GetLastError()));
  return 0;
}

}  // namespace

File::File(int descriptor) : handle_(reinterpret_cast<intptr_t>(openForReading(descriptor))) {}

File::~File() {
  CloseHandle(reinterpret_cast<HANDLE>(handle_));
}

size_t File::readAt(uint64_t offset, std::byte* target, size_t bytes) const {
  const OwnedHandle finished(CreateEventW(nullptr, TRUE, FALSE, nullptr), CloseHandle);
  if (!finished) fail(errnoOf(GetLastError()));

  const auto file = reinterpret_cast<HANDLE>(handle_);
  size_t done = 0;
  while (done < bytes) {
    const auto wanted = static_cast<DWORD>(std::min(bytes - done, kLargestRead));
    const DWORD got = readOnce(file, finished.get(), offset + done, target + done, wanted);
    if (got == 0) break;
    done += got;
  }
  return done;
}

LockResult tryLockFile(int descriptor) {
  if (handleOf == nullptr) return LockResult::kUnsupported;
  OVERLAPPED position = positionAt(kLockedByte);
  const DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
  if (LockFileEx(handleOf(descriptor), flags, 0, 1, 0, &position)) return LockResult::kLocked;
  return GetLastError() == ERROR_LOCK_VIOLATION ? LockResult::kBusy : LockResult::kUnsupported;
}

bool renameOverOpenFile(const std::string& from, const std::string& to) {
  // FileRenameInfoEx and its argument, which SDKs declare only for newer targets than Node's.
  constexpr auto kRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD kReplaceIfExists = 1;
  constexpr DWORD kPosixSemantics = 2;
  struct Request {
    DWORD flags;
    HANDLE folder;
    DWORD nameBytes;
    wchar_t name[1];
  };

  HANDLE source =
      CreateFileW(toUtf16(from).c_str(), DELETE, kShareAll, nullptr, OPEN_EXISTING, 0, nullptr);
  if (source == INVALID_HANDLE_VALUE) return false;
  const OwnedHandle owner(source, CloseHandle);

  const std::wstring name = toUtf16(to);
  const auto nameBytes = static_cast<DWORD>(name.size() * sizeof(wchar_t));
  const Request head{kReplaceIfExists | kPosixSemantics, nullptr, nameBytes, {}};
  std::vector<std::byte> request(sizeof(head) + nameBytes);
  std::memcpy(request.data(), &head, offsetof(Request, name));
  std::memcpy(request.data() + offsetof(Request, name), name.data(), nameBytes);
  const auto requestBytes = static_cast<DWORD>(request.size());
  return SetFileInformationByHandle(source, kRenameInfoEx, request.data(), requestBytes) != 0;
}

}  // namespace md::platform
