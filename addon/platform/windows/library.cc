#include "platform/library.h"

#include <iterator>

#include "platform/windows/system.h"

namespace md::platform {
namespace {

std::string describe(DWORD error) {
  // The system's text for this one has a placeholder, and does not name the usual cause.
  if (error == ERROR_BAD_EXE_FORMAT) return "it is not a 64-bit Windows library";
  if (error == ERROR_MOD_NOT_FOUND) return "it, or a library that it needs, was not found";

  wchar_t text[512];
  const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS;
  std::wstring message(text,
                       FormatMessageW(flags, nullptr, error, 0, text, std::size(text), nullptr));
  message.erase(message.find_last_not_of(L". \r\n") + 1);
  return message.empty() ? "error " + std::to_string(error) : toUtf8(message);
}

// Absolute and with backslashes, as the loader needs it.
std::wstring fullPath(const std::wstring& path) {
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  const auto room = static_cast<DWORD>(full.size());
  full.resize(GetFullPathNameW(path.c_str(), room, full.data(), nullptr));
  // This prefix lifts the limit on a path's length.
  if (full.size() >= MAX_PATH && full[1] == L':') full.insert(0, L"\\\\?\\");
  return full;
}

// What -z nodelete does on Linux. It runs when the addon is loaded.
[[maybe_unused]] const bool kIsKeptLoaded = (keepAddonLoaded(), true);

}  // namespace

Library::Library(const std::string& name) {
  if (name.empty()) throw LibraryError("the name of the library is empty");

  // A name is looked for beside the program and in System32, and never in the working directory,
  // where anyone may have put a file. What a library needs may also lie beside it.
  std::wstring target = toUtf16(name);
  DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  if (name.find_first_of("/\\") != std::string::npos) {
    target = fullPath(target);
    search |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
  }

  // A damaged file would otherwise open a dialog box, and wait for a click.
  DWORD errorMode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &errorMode);
  handle_ = LoadLibraryExW(target.c_str(), nullptr, search);
  const DWORD error = GetLastError();
  SetThreadErrorMode(errorMode, nullptr);
  if (handle_ == nullptr) throw LibraryError(name + ": " + describe(error));
}

void* Library::address(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

void keepAddonLoaded() {
  HMODULE addon = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(&keepAddonLoaded), &addon);
}

}  // namespace md::platform
