// Machines, and the control functions that make and break them.
#include "simulator/machine/state.h"

#include <algorithm>

#include "simulator/machine/memory.h"
#include "simulator/machine/module.h"
#include "simulator/machine/stream.h"

namespace sim {
namespace {

constexpr int kDefaultMachine = 0;
constexpr uint64_t kDefaultMemory = uint64_t{1} << 30;

int nextNumber = 1;
// The default machine's handles equal its indices, as on real hardware.
CUdevice nextDevice = 2;

std::shared_ptr<Machine> makeMachine(const uint64_t* memory, int count, CUdevice firstDevice) {
  auto machine = std::make_shared<Machine>();
  machine->firstDevice = firstDevice;
  machine->devices.resize(count);
  for (int index = 0; index < count; ++index) {
    machine->devices[index].capacity = memory[index];
  }
  return machine;
}

State* makeState() {
  auto* made = new State;
  const uint64_t memory[] = {kDefaultMemory, kDefaultMemory};
  made->machines[kDefaultMachine] = makeMachine(memory, 2, 0);
  return made;
}

Machine* findMachine(int number) {
  const auto found = state().machines.find(number);
  return found == state().machines.end() ? nullptr : found->second.get();
}

bool owns(const Machine& machine, CUdevice device) {
  return device >= machine.firstDevice &&
         static_cast<size_t>(device - machine.firstDevice) < machine.devices.size();
}

template <class Table>
uint64_t countOwned(const Table& table, const Machine* machine) {
  return std::count_if(table.begin(), table.end(), [&](const auto& entry) {
    return entry.second->context->machine.get() == machine;
  });
}

}  // namespace

State& state() {
  static State* const instance = makeState();
  return *instance;
}

void Machine::admit(SimCall call) {
  static constexpr CUresult kCodes[kSimCallCount] = {
      CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_OPERATING_SYSTEM, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
      CUDA_ERROR_OUT_OF_MEMORY};
  for (auto& [number, failure] : failures) {
    if (failure.call != call) continue;
    require(failure.passesLeft > 0, kCodes[call], "the simulation was told to fail this call");
    --failure.passesLeft;
  }
}

void Context::throwIfLost() const {
  if (lost) fail(lost->code, lost->detail);
}

void Context::requireHeadroom() const {
  require(device->capacity - device->used >= machine->headroom, CUDA_ERROR_OUT_OF_MEMORY,
          "the driver has no memory for itself");
}

void Context::lose(const Error& error) {
  if (!lost) lost = error;
}

Error lostOnRequest() {
  return {CUDA_ERROR_LAUNCH_FAILED, "the simulation was told to lose this context"};
}

bool Context::reaches(const Context& other) const {
  return &other == this || std::find(peers.begin(), peers.end(), other.handle) != peers.end();
}

std::shared_ptr<Machine> selectedMachine() {
  // Once this thread's newest machine is gone, the one that it hid is seen again.
  auto& machines = state().machines;
  auto newest = machines.rbegin();
  while (newest->first != kDefaultMachine && newest->second->maker != std::this_thread::get_id()) {
    ++newest;
  }
  return newest->second;
}

std::shared_ptr<Machine> machineOf(CUdevice device) {
  std::shared_ptr<Machine> owner;
  for (const auto& [number, machine] : state().machines) {
    if (owns(*machine, device)) owner = machine;
  }
  // A destroyed machine lives on in its contexts, which must still be released.
  for (const auto& [handle, context] : state().contexts) {
    if (owns(*context->machine, device)) owner = context->machine;
  }
  require(owner != nullptr, CUDA_ERROR_INVALID_DEVICE, "no device has this handle");
  require(owner->initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  return owner;
}

}  // namespace sim

using namespace sim;

int simCreateMachine(const uint64_t* memory, int deviceCount, bool peerAccess) {
  const Lock lock(state().mutex);
  auto machine = makeMachine(memory, deviceCount, nextDevice);
  nextDevice += deviceCount;
  machine->peerAccess = peerAccess;
  machine->maker = std::this_thread::get_id();
  state().machines[nextNumber] = machine;
  return nextNumber++;
}

void simDestroyMachine(int machine) {
  const Lock lock(state().mutex);
  if (machine != kDefaultMachine) state().machines.erase(machine);
}

void simReadStats(int machine, SimStats* stats) {
  const Lock lock(state().mutex);
  const Machine* found = findMachine(machine);
  *stats = found ? found->stats : SimStats{};
}

void simReadResources(int machine, SimResources* resources) {
  const Lock lock(state().mutex);
  const Machine* found = findMachine(machine);
  *resources = {};
  if (!found) return;

  for (const Device& device : found->devices) {
    resources->contexts += device.context != 0;
    resources->allocatedBytes += device.used;
  }
  for (const auto& [start, allocation] : state().allocations) {
    if (allocation->context->machine.get() != found) continue;
    if (allocation->kind == Allocation::Kind::kDevice) ++resources->allocations;
    if (allocation->kind == Allocation::Kind::kPinned) {
      ++resources->pinnedAllocations;
      resources->pinnedBytes += allocation->region.size;
    }
  }
  resources->streams = countOwned(state().streams, found);
  resources->events = countOwned(state().events, found);
  resources->modules = countOwned(state().modules, found);
}

int simStartFailing(int machine, SimCall call, uint64_t after) {
  const Lock lock(state().mutex);
  if (Machine* found = findMachine(machine)) found->failures[nextNumber] = {call, after};
  return nextNumber++;
}

void simStopFailing(int machine, int failure) {
  const Lock lock(state().mutex);
  if (Machine* found = findMachine(machine)) found->failures.erase(failure);
}

void simRequireHeadroom(int machine, uint64_t bytes) {
  const Lock lock(state().mutex);
  if (Machine* found = findMachine(machine)) found->headroom = bytes;
}

void simLoseContext(int machine, int deviceIndex) {
  const Lock lock(state().mutex);
  Machine* found = findMachine(machine);
  if (!found || static_cast<size_t>(deviceIndex) >= found->devices.size()) return;

  Device& device = found->devices[deviceIndex];
  if (device.context == 0) {
    device.loseNextContext = true;
  } else {
    state().contexts.at(device.context)->lose(lostOnRequest());
  }
}
