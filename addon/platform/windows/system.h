// What the Windows files share: the system's header, its strings, and the program that loaded us.
#pragma once

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <string>

namespace md::platform {

// Node's strings are UTF-8. The system's 8-bit functions would read them in the user's code page.
inline std::wstring toUtf16(const std::string& text) {
  const auto length = static_cast<int>(text.size());
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), length, wide.data(), length));
  return wide;
}

inline std::string toUtf8(const std::wstring& wide) {
  const auto length = static_cast<int>(wide.size());
  std::string text(3 * wide.size(), '\0');
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), length, text.data(), 3 * length, nullptr,
                                  nullptr));
  return text;
}

// A function that the JavaScript runtime exports, or null. The program is not asked for by name,
// since it may be a renamed node.exe, Electron, Bun or Deno, or may embed Node as a library.
inline void* hostFunction(const char* name) {
  HMODULE host = GetModuleHandleW(L"libnode.dll");
  if (host == nullptr) host = GetModuleHandleW(nullptr);
  return reinterpret_cast<void*>(GetProcAddress(host, name));
}

}  // namespace md::platform
