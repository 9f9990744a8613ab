// The end of the process.
#pragma once

namespace md::platform {

// Runs `handler` at exit, before the handlers of the libraries that are loaded now. It does not run
// on a system where no other thread lives by then.
void beforeLibrariesShutDown(void (*handler)());

}  // namespace md::platform
