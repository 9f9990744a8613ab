// Drives the runtime from several threads at once, without Node, for the sanitizers to watch. Its
// argument is the path of the simulated driver, to which it is also linked.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "kernels/catalog.h"
#include "kernels/elementwise.h"
#include "kernels/table.h"
#include "runtime/runtime.h"
#include "simulator/control.h"

namespace {

using namespace md;
using Bytes = std::vector<uint8_t>;

constexpr DeviceId kGpu = 1;
constexpr DeviceId kOtherGpu = 2;
constexpr size_t kLarge = 12 * kMiB + 4;  // Enough for three threads.
constexpr auto kByte = static_cast<double>(DType::kUInt8);

void check(bool condition, const char* expectation) {
  if (condition) return;
  std::fprintf(stderr, "Expected that %s.\n", expectation);
  std::abort();
}

template <typename Error, typename Action>
bool throws(Action action) {
  try {
    action();
    return false;
  } catch (const Error&) {
    return true;
  }
}

// Bytes whose period is prime, so that a chunk in the wrong place shows.
Bytes pattern(size_t size, size_t seed) {
  Bytes bytes(size);
  size_t filled = std::min<size_t>(size, 251);
  for (size_t index = 0; index < filled; index++) {
    bytes[index] = static_cast<uint8_t>(index * 7 + seed);
  }
  for (; filled < size; filled *= 2) {
    std::memcpy(&bytes[filled], bytes.data(), std::min(filled, size - filled));
  }
  return bytes;
}

// A machine of two GPUs, which must have been given everything back by its end.
class Machine {
 public:
  explicit Machine(bool peerAccess) {
    const uint64_t memory[] = {256 * kMiB, 256 * kMiB};
    id = simCreateMachine(memory, 2, peerAccess);
  }

  ~Machine() {
    SimResources held{};
    const SimResources nothing{};
    simReadResources(id, &held);
    check(std::memcmp(&held, &nothing, sizeof(held)) == 0, "the driver got everything back");
    simDestroyMachine(id);
  }

  int id;
};

struct Rig {
  Rig(const char* driver, bool isFullyFeatured) : machine(isFullyFeatured) {
    const cuda::GpuOptions options{isFullyFeatured, {}, nullptr};
    for (const auto& gpu : cuda::Gpu::openAll(driver, options, kGpu)) {
      runtime.addDevice(gpu);
    }
  }

  BufferId allocate(DeviceId device, size_t size) {
    const BufferId buffer = runtime.allocate(device, size);
    check(buffer != 0, "there is room");
    return buffer;
  }

  BufferId store(DeviceId device, const Bytes& bytes) {
    const BufferId buffer = allocate(device, bytes.size());
    runtime.write(buffer, 0, bytes.data(), bytes.size());
    return buffer;
  }

  void expectBytes(BufferId buffer, const Bytes& expected) {
    Bytes actual(expected.size());
    runtime.read(buffer, 0, actual.data(), actual.size());
    check(actual == expected, "a buffer holds what was copied to it");
  }

  std::shared_ptr<CopyJob> start(BufferId source, BufferId target, size_t size, int times = 1) {
    std::vector<double> pieces;
    for (int time = 0; time < times; time++) {
      pieces.insert(pieces.end(), {static_cast<double>(size), 0, static_cast<double>(source), 0,
                                   kByte, 0, static_cast<double>(target), 0, kByte});
    }
    return runtime.startCopy({pieces.data(), pieces.size()}, [] {});
  }

  // Doubles four floats in place.
  void launchKernel(DeviceId device, BufferId buffer) {
    const auto isAdd = [](const CatalogEntry& entry) { return !std::strcmp(entry.name, "add"); };
    const auto add = std::find_if(catalog().begin(), catalog().end(), isAdd) - catalog().begin();
    const auto id = static_cast<double>(buffer);
    const double command[] = {3, 0, id, 0, 0, 1, 4, 1, id, 0, 0, 1, 4, 1, id, 0, 0, 1, 4, 1};
    runtime.launch(device, add, {command, std::size(command)});
  }

  Machine machine;
  Runtime runtime;
};

void copyInEveryDirectionAtOnce(Rig& rig) {
  struct Transfer {
    std::shared_ptr<CopyJob> job;
    BufferId target;
    size_t seed;
  };
  const float one[] = {1, 1, 1, 1};
  const BufferId counter = rig.allocate(kGpu, sizeof(one));
  rig.runtime.write(counter, 0, one, sizeof(one));

  std::vector<Transfer> transfers;
  for (const DeviceId from : {kHostId, kGpu, kOtherGpu}) {
    for (const DeviceId to : {kHostId, kGpu, kOtherGpu}) {
      const size_t seed = transfers.size();
      const BufferId source = rig.store(from, pattern(kLarge, seed));
      const BufferId target = rig.allocate(to, kLarge);
      transfers.push_back({rig.start(source, target, kLarge), target, seed});
      rig.runtime.free(source);
      rig.launchKernel(kGpu, counter);
    }
  }
  for (const Transfer& transfer : transfers) {
    rig.runtime.wait(*transfer.job);
    check(transfer.job->bytesDone() == kLarge, "every byte is counted once");
    rig.expectBytes(transfer.target, pattern(kLarge, transfer.seed));
    rig.runtime.freeInBackground({transfer.target}, [] {});
  }

  float result = 0;
  rig.runtime.read(counter, 0, &result, sizeof(result));
  check(result == 512, "the nine kernels ran");
}

// First uses race with warm-ups, one of which is still running when the runtime ends.
void useWhileWarmingUp(Rig& rig) {
  std::atomic<int> finished{0};
  rig.runtime.warmUp(kGpu, [&] { finished++; });
  rig.runtime.warmUp(kGpu, [&] { finished++; });
  const Bytes bytes = pattern(kLarge, 3);
  const BufferId pinned = rig.store(kHostId, bytes);
  check(rig.runtime.pin(pinned, kGpu, SIZE_MAX), "a large buffer can be pinned");
  const BufferId target = rig.allocate(kGpu, kLarge);
  const auto job = rig.start(pinned, target, kLarge);
  rig.launchKernel(kGpu, rig.store(kGpu, Bytes(16)));
  rig.runtime.wait(*job);
  rig.runtime.freeInBackground({pinned}, [] {});
  rig.expectBytes(target, bytes);

  rig.runtime.closeDevice(kGpu);
  check(finished == 2, "closing a device ends its warm-ups");
  rig.runtime.warmUp(kOtherGpu, [] {});
}

void castFromAFile(Rig& rig) {
  const Bytes bytes = pattern(kLarge / 2, 1);
  std::FILE* file = std::tmpfile();
  check(file != nullptr && pwrite(fileno(file), bytes.data(), bytes.size(), 1) > 0, "a file opens");
  const BufferId target = rig.allocate(kGpu, kLarge);
  const double piece[] = {
      static_cast<double>(bytes.size()), 1, static_cast<double>(fileno(file)), 1, kByte, 0,
      static_cast<double>(target),       0, static_cast<double>(DType::kInt16)};
  const auto job = rig.runtime.startCopy({piece, std::size(piece)}, nullptr);
  std::fclose(file);
  rig.runtime.wait(*job);

  std::vector<int16_t> actual(bytes.size());
  rig.runtime.read(target, 0, actual.data(), kLarge);
  check(std::equal(bytes.begin(), bytes.end(), actual.begin()), "the values are the file's");
}

void failInMidCopy(Rig& rig) {
  const Bytes bytes = pattern(kLarge, 2);
  const BufferId source = rig.store(kHostId, bytes);
  const BufferId target = rig.allocate(kGpu, kLarge);
  for (const int after : {0, 2, 5}) {
    const int failure = simStartFailing(rig.machine.id, kSimCopy, after);
    const auto job = rig.start(source, target, kLarge);
    check(throws<cuda::DriverError>([&] { rig.runtime.wait(*job); }), "the failure is reported");
    simStopFailing(rig.machine.id, failure);
  }
  rig.runtime.wait(*rig.start(source, target, kLarge));
  rig.expectBytes(target, bytes);
}

// Ends with a job still running, for the runtime's destructor to stop.
void stopInMidCopy(Rig& rig) {
  const auto startLongCopy = [&](DeviceId device) {
    // Repeating a piece on the host would be a race of this test's own making.
    auto job = rig.start(rig.allocate(device, kMiB), rig.allocate(device, kMiB), kMiB, 100000);
    while (job->bytesDone() == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return job;
  };
  const auto cancelled = startLongCopy(kGpu);
  cancelled->cancel();
  check(throws<Cancelled>([&] { rig.runtime.wait(*cancelled); }), "cancelling stops a job");

  const auto closed = startLongCopy(kGpu);
  rig.runtime.warmUp(kOtherGpu, [] {});
  rig.runtime.closeDevice(kGpu);
  check(throws<Cancelled>([&] { rig.runtime.wait(*closed); }), "closing stops a job");
  startLongCopy(kOtherGpu);
}

void allocateAndFreeAtRandom(Rig& rig) {
  std::mt19937 random(1);
  for (const DeviceId device : {kHostId, kGpu}) {
    std::vector<BufferId> live;
    for (int step = 0; step < 300; step++) {
      live.push_back(rig.allocate(device, 1 + random() % (size_t{2} << random() % 21)));
      const Buffer& added = rig.runtime.buffers().usable(live.back());
      check(added.allocation.address % 64 == 0, "a buffer is aligned");
      for (size_t index = 0; index + 1 < live.size(); index++) {
        const Buffer& other = rig.runtime.buffers().usable(live[index]);
        check(added.allocation.address >= other.allocation.address + other.bytes ||
                  other.allocation.address >= added.allocation.address + added.bytes,
              "live buffers do not overlap");
      }
      while (!live.empty() && random() % 5 < 2) {
        std::swap(live[random() % live.size()], live.back());
        rig.runtime.free(live.back());
        live.pop_back();
      }
    }
  }
}

// Each launch reads what other threads of the pool wrote in the one before, while the pool is
// resized, and contended for by the other runtime's thread.
void shareTheThreadPool(Rig& /*rig*/) {
  constexpr int kRounds = 200;
  std::vector<float> values(100003);
  const auto count = static_cast<int64_t>(values.size());
  const Operand view{Operand::Kind::kView, DType::kFloat32, 1, values.data(), 0, {count}, {1}};
  const Operand one{Operand::Kind::kConstant, DType::kFloat32, 0, nullptr, 1, {}, {}};
  for (int round = 0; round < kRounds; round++) {
    cpu::setThreadCount(2 + round % 3);
    cpu::launch({Kernel::kElementwise, kFunctionAdd, {view, view, one}, {}});
  }
  cpu::setThreadCount(4);
  check(std::count(values.begin(), values.end(), kRounds) == count, "every task ran once");
}

// A runtime on the GPUs of a machine that another thread made.
std::unique_ptr<Runtime> join(const char* driver, int machine, bool cacheMemory) {
  auto runtime = std::make_unique<Runtime>();
  simSelectMachine(machine);
  for (const auto& gpu : cuda::Gpu::openAll(driver, {cacheMemory, {}, nullptr}, kGpu)) {
    runtime->addDevice(gpu);
  }
  simSelectMachine(0);
  return runtime;
}

// Opens, reads and frees what a ticket offers, until it is spent. It ends with some still open.
void readUntilSpent(Runtime& runtime, const Bytes& expected, size_t count,
                    std::atomic<int>& reads) {
  for (size_t index = 0;; index = (index + 1) % count) {
    const auto opened = runtime.openShared("stress", index, index % 2 == 0 ? kHostId : kGpu);
    if (const auto* refusal = std::get_if<Runtime::Refusal>(&opened)) {
      if (*refusal == Runtime::Refusal::kBeingWritten) continue;
      check(*refusal == Runtime::Refusal::kSpent, "the device is the issuer's");
      return;
    }
    Bytes actual(expected.size());
    runtime.read(std::get<BufferId>(opened), 0, actual.data(), actual.size());
    check(actual == expected, "no thread sees freed memory, or a write that is under way");
    if (++reads % 7 != 0) runtime.free(std::get<BufferId>(opened));
  }
}

// The owner writes whenever it may, and then frees, reuses and ends while the others still read.
void shareBetweenThreads(const char* driver, int round) {
  constexpr size_t kCount = 16;
  const Machine machine(true);
  const bool cacheMemory = round % 2 == 0;
  const Bytes bytes = pattern(round % 4 < 2 ? 1000 : 100 * kKiB, 4);
  const Bytes other = pattern(bytes.size(), 5);
  auto owner = join(driver, machine.id, cacheMemory);
  const auto store = [&](size_t index, const Bytes& values) {
    const BufferId buffer = owner->allocate(index % 2 == 0 ? kHostId : kGpu, values.size());
    owner->write(buffer, 0, values.data(), values.size());
    return buffer;
  };
  std::vector<BufferId> buffers;
  for (size_t index = 0; index < kCount; index++) {
    buffers.push_back(store(index, bytes));
  }
  const auto reservation = owner->blockOf(owner->hold(buffers[0], false)).reserveAddresses();
  owner->issueTicket("stress", buffers, "");

  std::atomic<int> reads{0};
  std::vector<std::thread> readers(3);
  for (std::thread& reader : readers) {
    reader = std::thread(
        [&] { readUntilSpent(*join(driver, machine.id, cacheMemory), bytes, kCount, reads); });
  }
  for (size_t index = 0; reads < 100; index = (index + 1) % kCount) {
    const BufferId hold = owner->hold(buffers[index], true);
    if (hold == 0) continue;
    owner->write(buffers[index], 0, other.data(), other.size());
    owner->write(buffers[index], 0, bytes.data(), bytes.size());
    owner->free(hold);
  }
  for (size_t index = 0; index < kCount * round / 8; index++) {
    owner->free(buffers[index]);
    store(index, other);
  }
  owner.reset();
  for (std::thread& reader : readers) {
    reader.join();
  }
}

}  // namespace

int main(int argc, char** argv) {
  check(argc == 2, "the driver's path is given");
  cpu::setThreadCount(4);

  // Two runtimes side by side, as in two worker threads. One has a cache and peer access.
  const auto runAll = [driver = argv[1]](bool isFullyFeatured) {
    for (const auto scenario :
         {shareTheThreadPool, copyInEveryDirectionAtOnce, useWhileWarmingUp, castFromAFile,
          failInMidCopy, stopInMidCopy, allocateAndFreeAtRandom}) {
      Rig rig(driver, isFullyFeatured);
      scenario(rig);
    }
  };
  std::thread other(runAll, false);
  runAll(true);
  other.join();
  for (int round = 0; round <= 8; round++) {
    shareBetweenThreads(argv[1], round);
  }
  std::puts("The stress test passed.");
}
