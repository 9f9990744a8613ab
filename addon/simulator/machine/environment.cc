#include "simulator/machine/environment.h"

#include <cstdio>
#include <string>

#include "simulator/machine/host.h"

namespace sim {
namespace {

constexpr const char* kCardVariable = "MODULE_DEVICE_SIMULATED_CARD";
constexpr const char* kMemoryVariable = "MODULE_DEVICE_SIMULATED_MEMORY_MIB";
constexpr const char* kDryRunVariable = "MODULE_DEVICE_SIMULATED_DRY_RUN";

[[noreturn]] void refuse(const char* variable, const std::string& expected) {
  const std::string value = host::environmentVariable(variable);
  fail(CUDA_ERROR_INVALID_VALUE,
       format("%s is '%s'. Set it to %s.", variable, value.c_str(), expected.c_str()));
}

const Card& readCard() {
  const std::string name = host::environmentVariable(kCardVariable);
  if (name.empty()) return kGenericCard;
  if (const Card* card = findCard(name)) return *card;

  std::string names;
  for (const Card& card : kCards) {
    names += format("%s'%s'", names.empty() ? "" : ", ", card.name);
  }
  refuse(kCardVariable, "one of " + names);
}

uint64_t readMemory(const Card& card) {
  constexpr size_t kMaxDigits = 9;
  const std::string digits = host::environmentVariable(kMemoryVariable);
  if (digits.empty()) return card.memory;
  if (digits.size() > kMaxDigits || digits.find_first_not_of("0123456789") != std::string::npos) {
    refuse(kMemoryVariable, "a whole number of MiB");
  }
  return std::stoull(digits) * kMiB;
}

bool readDryRun() {
  const std::string value = host::environmentVariable(kDryRunVariable);
  if (!value.empty() && value != "0" && value != "1") refuse(kDryRunVariable, "1 or 0");
  return value == "1";
}

}  // namespace

std::shared_ptr<Machine> machineFromEnvironment() {
  try {
    const Card& card = readCard();
    const std::vector<uint64_t> memory(card.integrated ? 1 : 2, readMemory(card));
    return std::make_shared<Machine>(card, memory, !readDryRun());
  } catch (const Error& error) {
    // The driver's ABI has no way to return this text from cuInit.
    std::fprintf(stderr, "module-device: %s\n", error.detail.c_str());
    return std::make_shared<Machine>(kGenericCard, std::vector<uint64_t>(), true);
  }
}

}  // namespace sim
