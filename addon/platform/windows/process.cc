#include "platform/process.h"

namespace md::platform {

// Windows ends every other thread before it runs the exit handlers of any library.
void beforeLibrariesShutDown(void (* /*handler*/)()) {}

}  // namespace md::platform
