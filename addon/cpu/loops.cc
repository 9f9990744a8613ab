// Chooses the instruction set when the program runs, so that one build suits every processor.
#include "cpu/loops.h"

#include <atomic>
#include <stdexcept>

#include "cpu/cpu.h"

namespace md::cpu {
namespace {

std::vector<const Loops*> supportedLoops() {
  std::vector<const Loops*> supported;
#ifdef __x86_64__
  // Every processor with AVX2 and FMA also has F16C, which older compilers cannot ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (avx2 && avx512) supported.push_back(&kAvx512Loops);
  if (avx2) supported.push_back(&kAvx2Loops);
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
