// Tells JavaScript that work on another thread has ended.
#pragma once

#include <napi.h>

#include <memory>

#include "runtime/runtime.h"

namespace md::binding {

// Gives a function that any thread may call, once, to have the event loop run `callback`. Until it
// is called or dropped, it keeps the loop and the runtime alive. It does nothing if the JavaScript
// thread has ended by then.
Runtime::Done makeCompletion(Napi::Function callback, std::shared_ptr<Runtime> runtime);

}  // namespace md::binding
