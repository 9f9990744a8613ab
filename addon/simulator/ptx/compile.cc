// From a module's text to a program: its variables get memory, then each kernel is lowered.
#include <algorithm>
#include <vector>

#include "simulator/ptx/lower/kernel.h"

namespace sim::ptx {
namespace {

using syntax::Variable;
using Variables = std::vector<const Variable*>;

void collect(const std::vector<Variable>& declared, Variables& found) {
  for (const Variable& variable : declared) {
    if (variable.space == Space::kGlobal || variable.space == Space::kConstant) {
      found.push_back(&variable);
    }
  }
}

void collect(const std::vector<syntax::Statement>& body, Variables& found) {
  for (const syntax::Statement& statement : body) {
    collect(statement.variables, found);
    collect(statement.body, found);
  }
}

uint64_t initialBits(const syntax::Operand& value, const Variable& variable,
                     const Addresses& addresses) {
  if (value.kind != syntax::Operand::kName) {
    return syntax::literalBits(value, variable.type, variable.line);
  }
  for (const auto& [other, address] : addresses) {
    if (other->name == value.name) return address + value.value;
  }
  refuse(variable.line, "the simulator cannot take the address of %", value.name);
}

// What has no initial value starts as zero.
void initialize(const Variable& variable, const Region& region, const Addresses& addresses) {
  const size_t size = variable.type.bytes();
  if (variable.initializer.size() * size > region.size) {
    refuse(variable.line, "% has too many initial values", variable.name);
  }
  uint8_t* next = region.bytes;
  for (const syntax::Operand& value : variable.initializer) {
    const uint64_t bits = initialBits(value, variable, addresses);
    for (size_t byte = 0; byte < size; ++byte) {
      *next++ = static_cast<uint8_t>(bits >> (8 * byte)) ^ region.flip;
    }
  }
  std::fill(next, region.bytes + region.size, region.flip);
}

Addresses placeVariables(const syntax::Module& module, const AllocateVariable& allocate) {
  Variables variables;
  collect(module.variables, variables);
  for (const syntax::Function& function : module.functions) {
    collect(function.body, variables);
  }

  Addresses addresses;
  for (const Variable* variable : variables) {
    if (variable->bytes == 0) refuse(variable->line, "% has no size", variable->name);
    const Region region = allocate(std::string(variable->name), variable->bytes);
    addresses[variable] = region.start;
    initialize(*variable, region, addresses);
  }
  return addresses;
}

}  // namespace

std::shared_ptr<const Program> compile(std::string_view text, const AllocateVariable& allocate) {
  const syntax::Module module = syntax::parse(text);
  const Addresses addresses = placeVariables(module, allocate);

  auto program = std::make_shared<Program>();
  for (const syntax::Function& function : module.functions) {
    if (!function.isKernel) continue;
    if (findKernel(*program, function.name)) {
      refuse(function.line, "% is defined twice", function.name);
    }
    Kernel& kernel = program->kernels.emplace_back();
    kernel.function = program->code.size();
    program->code.push_back(lowerKernel(module, function, addresses, kernel));
  }
  return program;
}

const Kernel* findKernel(const Program& program, std::string_view name) {
  for (const Kernel& kernel : program.kernels) {
    if (kernel.name == name) return &kernel;
  }
  return nullptr;
}

}  // namespace sim::ptx
