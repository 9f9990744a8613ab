// Chooses the instruction set when the program runs, so that one build suits every processor.
#include "cpu/loops.h"

#include <atomic>
#include <stdexcept>

#include "cpu/cpu.h"
#include "cpu/features.h"

namespace md::cpu {
namespace {

std::vector<const Loops*> supportedLoops() {
  std::vector<const Loops*> supported;
#ifdef __x86_64__
  const Features features = detectFeatures();
  if (features.avx512) supported.push_back(&kAvx512Loops);
  if (features.avx2) supported.push_back(&kAvx2Loops);
#elif defined(__aarch64__)
  supported.push_back(&kNeonLoops);
#endif
  supported.push_back(&kPortableLoops);
  return supported;
}

std::atomic<const Loops*>& current() {
  static std::atomic<const Loops*> chosen{supportedLoops().front()};
  return chosen;
}

}  // namespace

const Loops& loops() {
  return *current().load(std::memory_order_relaxed);
}

std::vector<std::string> instructionSets() {
  std::vector<std::string> names;
  for (const Loops* supported : supportedLoops())
    names.emplace_back(supported->name);
  return names;
}

void useInstructionSet(const std::string& name) {
  for (const Loops* supported : supportedLoops()) {
    if (name == supported->name) {
      current() = supported;
      return;
    }
  }
  throw std::invalid_argument("This processor has no instruction set named '" + name + "'");
}

}  // namespace md::cpu
