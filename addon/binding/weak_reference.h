// A weak reference that, unlike JavaScript's, does not keep its target until the current job ends.
// That is what lets a loop that never yields find its garbage.
#pragma once

#include <napi.h>

#include <utility>

namespace md::binding {

class WeakReference {
 public:
  WeakReference() = default;

  explicit WeakReference(Napi::Object target) : env_(target.Env()) {
    if (napi_create_reference(env_, target, 0, &reference_) != napi_ok) {
      throw Napi::Error::New(env_);
    }
  }

  WeakReference(WeakReference&& other) noexcept { *this = std::move(other); }

  WeakReference& operator=(WeakReference&& other) noexcept {
    std::swap(env_, other.env_);
    std::swap(reference_, other.reference_);
    return *this;
  }

  ~WeakReference() {
    if (isSet()) napi_delete_reference(env_, reference_);
  }

  bool isSet() const { return reference_ != nullptr; }

  // Empty once the target has been collected.
  Napi::Value target() const {
    napi_value value = nullptr;
    napi_get_reference_value(env_, reference_, &value);
    return {env_, value};
  }

 private:
  napi_env env_ = nullptr;
  napi_ref reference_ = nullptr;
};

}  // namespace md::binding
