// Weak references that JavaScript knows by number. A handle object would need a finalizer to free
// its reference, and no finalizer runs in a loop that never yields.
#pragma once

#include <napi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <unordered_map>

#include "binding/weak_reference.h"

namespace md::binding {

class WeakTable {
 public:
  // The number is never 0, and never used again.
  uint64_t add(Napi::Object target) {
    if (references_.size() >= pruningSize_) prune(target.Env());
    references_.emplace(lastId_ + 1, WeakReference(target));
    return ++lastId_;
  }

  bool hasIssued(uint64_t id) const { return id > 0 && id <= lastId_; }

  // Empty once the target has been collected.
  Napi::Value target(uint64_t id) const {
    const auto found = references_.find(id);
    return found == references_.end() ? Napi::Value() : found->second.target();
  }

 private:
  static constexpr size_t kFewestToPrune = 1024;

  // Run each time that the table has doubled, so that its cost per reference is constant.
  void prune(Napi::Env env) {
    const Napi::HandleScope scope(env);
    for (auto entry = references_.begin(); entry != references_.end();) {
      entry = entry->second.target().IsEmpty() ? references_.erase(entry) : std::next(entry);
    }
    pruningSize_ = std::max(kFewestToPrune, 2 * references_.size());
  }

  std::unordered_map<uint64_t, WeakReference> references_;
  size_t pruningSize_ = kFewestToPrune;
  uint64_t lastId_ = 0;
};

}  // namespace md::binding
