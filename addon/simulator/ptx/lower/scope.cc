#include "simulator/ptx/lower/scope.h"

#include <charconv>

namespace sim::ptx {
namespace {

Symbol newRegister(Type type, Builder& builder) {
  Symbol symbol;
  symbol.type = type;
  symbol.slot = builder.newRegister(type);
  return symbol;
}

bool isOneOf(std::string_view name, const syntax::Variable& family) {
  if (name.substr(0, family.name.size()) != family.name) return false;
  uint64_t number = 0;
  const char* end = name.data() + name.size();
  const auto result = std::from_chars(name.data() + family.name.size(), end, number);
  return result.ec == std::errc() && result.ptr == end && number < family.numbered;
}

}  // namespace

void Scope::declare(std::string_view name, const Symbol& symbol, int line) {
  if (!symbols_.emplace(name, symbol).second) refuse(line, "% is declared twice", name);
}

void Scope::declareRegisters(const syntax::Variable& variable, Builder& builder) {
  if (variable.numbered > 0) {
    numbered_.push_back(&variable);
  } else {
    declare(variable.name, newRegister(variable.type, builder), variable.line);
  }
}

const Symbol* Scope::find(std::string_view name, Builder& builder) {
  const auto found = symbols_.find(name);
  if (found != symbols_.end()) return &found->second;
  for (const syntax::Variable* family : numbered_) {
    if (isOneOf(name, *family)) return &(symbols_[name] = newRegister(family->type, builder));
  }
  return outer_ ? outer_->find(name, builder) : nullptr;
}

const Symbol& Scope::get(std::string_view name, Symbol::Kind kind, Builder& builder) {
  const Symbol* symbol = find(name, builder);
  if (!symbol) refuse(builder.line(), "% is not declared, or not known to the simulator", name);
  if (symbol->kind != kind) refuse(builder.line(), "% cannot be used in this place", name);
  return *symbol;
}

}  // namespace sim::ptx
