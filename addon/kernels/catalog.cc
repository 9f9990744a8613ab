// Parses the rows of the table, once. A malformed row fails the loading of the addon.
#include "kernels/catalog.h"

#include <map>
#include <sstream>

#include "kernels/elementwise.h"
#include "kernels/table.h"

namespace md {
namespace {

using Symbols = std::map<std::string, int>;

void requireWellFormed(bool condition, const std::string& text) {
  if (!condition) throw std::logic_error("kernels/table.h is malformed at '" + text + "'");
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream >> std::ws, part, separator);) {
    parts.push_back(part);
  }
  return parts;
}

void addSize(OperandRule& rule, std::string word, Symbols& symbols) {
  if (word == "...") {
    requireWellFormed(rule.sizes.empty(), rule.name);
    rule.hasLeadingSizes = true;
    return;
  }
  const bool positive = word.back() == '+';
  if (positive) word.pop_back();
  const bool halved = word.size() > 2 && word.substr(word.size() - 2) == "/2";
  if (halved) word.resize(word.size() - 2);
  requireWellFormed(!halved || symbols.count(word) > 0, word);
  const int symbol = symbols.emplace(word, static_cast<int>(symbols.size())).first->second;
  requireWellFormed(symbol < kMaxSymbols, word);
  rule.sizes.push_back({symbol, positive, halved});
}

void addWord(OperandRule& rule, const std::string& word) {
  const std::map<std::string, bool*> flags = {{"written", &rule.written},
                                              {"strided", &rule.strided},
                                              {"constant", &rule.constant},
                                              {"optional", &rule.optional}};
  const std::map<std::string, DTypeSet> listed = {{"bool", setOf(DType::kBool)},
                                                  {"float32", dtypes::kFloat32},
                                                  {"int64", setOf(DType::kInt64)},
                                                  {"float", dtypes::kFloats},
                                                  {"index", dtypes::kIntegers},
                                                  {"packed", setOf(DType::kUInt8)},
                                                  {"any", dtypes::kAny}};
  if (flags.count(word) > 0) {
    *flags.at(word) = true;
  } else if (word == "total") {
    rule.type = OperandRule::Type::kTotal;
  } else {
    requireWellFormed(listed.count(word) > 0, word);
    rule.type = OperandRule::Type::kListed;
    rule.listed = listed.at(word);
    rule.packed = word == "packed";
  }
}

OperandRule parseOperand(const std::string& text, Symbols& symbols) {
  const size_t open = text.find('[');
  const size_t close = text.find(']');
  requireWellFormed(open < close && close != std::string::npos, text);

  OperandRule rule;
  rule.name = text.substr(0, open);
  for (const std::string& size : split(text.substr(open + 1, close - open - 1), ' ')) {
    addSize(rule, size, symbols);
  }
  for (const std::string& word : split(text.substr(close + 1), ' ')) {
    addWord(rule, word);
  }
  return rule;
}

ScalarRule parseScalar(const std::string& text) {
  const std::string name = text.substr(0, text.find(' '));
  requireWellFormed(text == name || text == name + " whole", text);
  return {name, text != name};
}

CatalogEntry parseRow(CatalogEntry entry, const std::string& operands, const std::string& scalars) {
  Symbols symbols;
  for (const std::string& operand : split(operands, ',')) {
    entry.operands.push_back(parseOperand(operand, symbols));
  }
  for (const std::string& scalar : split(scalars, ',')) {
    entry.scalars.push_back(parseScalar(scalar));
  }
  requireWellFormed(!entry.operands.empty() && entry.operands.size() <= kMaxOperands, operands);
  requireWellFormed(entry.scalars.size() <= kMaxScalars, scalars);
  entry.operands[0].written = true;
  return entry;
}

CatalogEntry elementwiseRow(const char* name, int function) {
  const auto [inputs, domain] = kRowSignatures[function];
  std::string operands = domain == Domain::kCompare ? "out[...] strided bool" : "out[...] strided";
  operands += ", a[...] strided constant";
  if (inputs == 2) operands += ", b[...] strided constant";
  return parseRow({name, Kernel::kElementwise, function, dtypesOf(domain), {}, {}}, operands, "");
}

}  // namespace

const std::vector<CatalogEntry>& catalog() {
#define MD_ROW(Name, name, set, operands, scalars) \
  parseRow({name, Kernel::k##Name, 0, dtypes::set, {}, {}}, operands, scalars),
#define MD_ELEMENTWISE_ROW(Name, name, ...) elementwiseRow(name, kFunction##Name),
  // Never destroyed: a worker thread may still be reading it when the process exits.
  static const auto* const entries =
      new std::vector<CatalogEntry>{MD_KERNELS(MD_ROW) MD_ELEMENTWISE(MD_ELEMENTWISE_ROW)};
#undef MD_ELEMENTWISE_ROW
#undef MD_ROW
  return *entries;
}

const CatalogEntry& entryOf(const Launch& launch) {
  return catalog().at(static_cast<size_t>(launch.kernel) + launch.function);
}

DType sharedDType(const Launch& launch) {
  const std::vector<OperandRule>& rules = entryOf(launch).operands;
  for (size_t i = 0; i < rules.size(); ++i) {
    if (rules[i].type == OperandRule::Type::kShared) return launch.operands[i].dtype;
  }
  return launch.operands[0].dtype;
}

}  // namespace md
