// Reads PTX as LLVM writes it.

#include "Emulator.h"

#include <sstream>
#include <utility>

namespace emulator {
namespace {

using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (size_t end = 0, start = 0;
       (start = text.find_first_not_of(separators, end)) != text.npos;) {
    end = std::min(text.find_first_of(separators, start), text.size());
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

Words wordsOf(std::string_view text) { return split(text, " \t\n,{}()[]|="); }

uint64_t numberOf(const std::string &word) {
  bool isFloat = word.starts_with("0f") || word.starts_with("0d");
  return isFloat ? std::stoull(word.substr(2), nullptr, 16)
                 : std::stoull(word, nullptr, 0);
}

/// Such as `.shared .align 16 .b8 name[64]`.
struct Variable {
  explicit Variable(const Words &words) {
    auto named = std::ranges::adjacent_find(
                     words,
                     [](const std::string &before, const std::string &word) {
                       return (before[0] == '.' || std::isdigit(before[0])) &&
                              word[0] != '.' && !std::isdigit(word[0]);
                     }) +
                 1;
    name = *named;
    for (auto word = words.begin(); word != named; ++word)
      if (word->size() > 2 && std::isdigit((*word)[2]))
        width = std::stoul(word->substr(2)) / 8;
    size_t count = named + 1 != words.end() ? numberOf(named[1]) : 1;
    bytes = width * count;
    values.assign(std::min(named + 2, words.end()), words.end());
  }

  std::string name;
  size_t width = 0, bytes = 0;
  Words values;
};

class FunctionParser {
public:
  /// No function is recursive, so each has places of its own, after those of
  /// `before`.
  FunctionParser(Module &module, Function &function, const Function &before)
      : module(module), function(function) {
    function = before;
    function.parameters = function.results = {};
    function.start = std::ssize(module.code);
    function.returnRegister = function.registers++;
  }

  void parse(const std::string &header, const std::string &name,
             const std::string &body,
             const std::map<std::string, Variable> &shared) {
    unplaced = &shared;
    for (size_t at = 0; (at = header.find(".param", at)) != header.npos; ++at) {
      Variable parameter(
          wordsOf(header.substr(at, header.find_first_of(",)", at) - at)));
      (at < header.find(name) ? function.results : function.parameters)
          .push_back(declare(parameter));
    }
    if (size_t at = header.find(".maxntid"); at != header.npos)
      function.mostThreads = std::stoi(header.substr(at + 8));
    isKernel = header.find(".entry") != header.npos;
    for (const std::string &statement : split(body, ";"))
      parseStatement(statement);
    for (const auto &[branch, label] : branches)
      module.code[branch].offset = labels.at(label);
  }

private:
  static std::pair<uint64_t, size_t> place(size_t &used, uint64_t space,
                                           size_t bytes) {
    size_t offset = (used + 15) / 16 * 16;
    used = offset + bytes;
    return {space + offset, bytes};
  }

  std::pair<uint64_t, size_t> declare(const Variable &variable) {
    return symbols[variable.name] =
               place(function.localBytes, localSpace, variable.bytes);
  }

  int constant(uint64_t value) {
    auto [found, isNew] = constants.try_emplace(value, function.registers);
    if (isNew)
      function.constants.emplace_back(function.registers++, value);
    return found->second;
  }

  int operand(const std::string &word) {
    if (std::isdigit(word[0]) || word[0] == '-')
      return constant(numberOf(word));
    if (unplaced->contains(word) && !symbols.contains(word))
      symbols[word] =
          place(function.sharedBytes, sharedSpace, unplaced->at(word).bytes);
    if (symbols.contains(word))
      return constant(symbols[word].first);
    if (module.globals.contains(word))
      return constant(module.globals[word]);
    if (word.find('.') != word.npos && !registers.contains(word))
      throw Fault("unknown special register " + word);
    auto [found, isNew] = registers.try_emplace(word, function.registers);
    function.registers += isNew;
    return found->second;
  }

  void parseStatement(const std::string &text) {
    Words words = wordsOf(text);
    for (; !words.empty() && words[0].ends_with(':');
         words.erase(words.begin()))
      labels[words[0].substr(0, words[0].size() - 1)] = std::ssize(module.code);
    if (words.size() == 3 && words[1] == "\"used_bytes_mask")
      usedBytes = numberOf(words[2]);
    if (words.empty() || words[0] == ".reg" || words[0] == ".pragma")
      return;
    if (words[0] == ".param" || words[0] == ".local") {
      declare(Variable(words));
    } else if (words[0] == ".shared") {
      Variable variable(words);
      symbols[variable.name] =
          place(function.sharedBytes, sharedSpace, variable.bytes);
    } else if (words[0].starts_with("call")) {
      parseCall(words);
    } else {
      parseInstruction(words, text);
    }
  }

  /// Parameters are copied to the callee's places, and results from them.
  void parseCall(const Words &words) {
    size_t named = module.functions.contains(words[1]) ? 1 : 2;
    const Function &callee = module.functions.at(words[named]);
    auto copy = [&](uint64_t to, uint64_t from, size_t bytes) {
      parseInstruction({"copy", std::to_string(to), std::to_string(from),
                        std::to_string(bytes)},
                       "call");
    };
    for (size_t i = 0; i < callee.parameters.size(); ++i)
      copy(callee.parameters[i].first, symbols.at(words[named + 1 + i]).first,
           callee.parameters[i].second);
    module.code.push_back({.kind = Instruction::Call,
                           .operands = {callee.returnRegister},
                           .offset = callee.start});
    for (auto [address, bytes] : callee.results)
      copy(symbols.at(words[1]).first, address, bytes);
  }

  void parseInstruction(Words words, const std::string &text) {
    Instruction made{.usedBytes = std::exchange(usedBytes, ~0ULL),
                     .text = text};
    if (words[0][0] == '@') {
      made.wanted = words[0][1] != '!';
      made.guard = operand(words[0].substr(made.wanted ? 1 : 2));
      words.erase(words.begin());
    }
    made.parts = split(words[0], ".");
    const std::string &name = made.parts[0];
    if (name == "bra") {
      made.kind = Instruction::Branch;
      branches.emplace_back(module.code.size(), words[1]);
    } else if (name == "ret") {
      made.kind = isKernel ? Instruction::Exit : Instruction::Return;
      made.operands = {function.returnRegister};
    } else if (name == "bar" || name == "barrier") {
      made.kind = Instruction::Barrier;
    } else {
      for (size_t i = 1; i < words.size(); ++i) {
        Words sum = split(words[i], "+");
        made.operands.push_back(operand(sum[0]));
        if (sum.size() > 1)
          made.offset = std::stoll(sum[1]);
      }
      made.kind = made.has("sync") ? Instruction::OfWarp : Instruction::Plain;
      for (auto find : {findMovement, findMatrixProduct, findArithmetic})
        made.run = made.run ? made.run : find(made);
      if (!made.run)
        throw Fault("unknown instruction:" + text);
    }
    module.code.push_back(std::move(made));
  }

  Module &module;
  Function &function;
  bool isKernel = false;
  uint64_t usedBytes = ~0ULL;
  const std::map<std::string, Variable> *unplaced = nullptr;
  std::map<std::string, std::pair<uint64_t, size_t>> symbols;
  std::map<std::string, int> registers{{"%tid.x", ThreadRegister},
                                       {"%ctaid.x", BlockRegister}};
  std::map<uint64_t, int> constants;
  std::map<std::string, int64_t> labels;
  std::vector<std::pair<size_t, std::string>> branches;
};

std::string withoutComments(const std::string &ptx) {
  std::string text;
  std::istringstream lines(ptx);
  for (std::string line; std::getline(lines, line);)
    if (!line.starts_with(".version") && !line.starts_with(".target") &&
        !line.starts_with(".address_size"))
      text += line.substr(0, line.find("//")) + '\n';
  return text;
}

/// Just past the brace that closes the one at `at`.
size_t skipBraces(const std::string &text, size_t at) {
  int depth = 0;
  do
    depth += (text.at(at) == '{') - (text.at(at) == '}');
  while (++at, depth > 0);
  return at;
}

} // namespace

Module::Module(const std::string &ptx) {
  std::string text = withoutComments(ptx);
  std::map<std::string, Variable> shared;
  // The header and the body of each function, and then of each kernel.
  std::array<std::vector<std::pair<std::string, std::string>>, 2> definitions;
  for (size_t at = 0, end = 0;
       (end = text.find_first_of(";{", at)) != text.npos; at = end) {
    std::string header = text.substr(at, end - at);
    bool isKernel = header.find(".entry") != header.npos,
         isCode = isKernel || header.find(".func") != header.npos;
    if (isCode && text[end] == '{') {
      size_t open = end;
      end = skipBraces(text, open);
      definitions[isKernel].emplace_back(header, text.substr(open, end - open));
      continue;
    }
    end = text.find(';', end) + 1;
    if (isCode)
      continue;
    Variable variable(wordsOf(text.substr(at, end - 1 - at)));
    if (header.find(".shared") != header.npos) {
      shared.emplace(variable.name, variable);
      continue;
    }
    uint64_t address = globals[variable.name] = allocate(variable.bytes);
    char *bytes = reachGlobal(address, variable.bytes);
    std::fill_n(bytes, variable.bytes, 0);
    for (size_t i = 0; i < variable.values.size(); ++i) {
      uint64_t value = numberOf(variable.values[i]);
      std::memcpy(bytes + i * variable.width, &value, variable.width);
    }
  }

  Function before{.registers = FirstOwnRegister};
  for (bool isKernel : {false, true})
    for (const auto &[header, body] : definitions[isKernel]) {
      std::string name = wordsOf(header.substr(0, header.rfind('('))).back();
      FunctionParser(*this, functions[name], before)
          .parse(header, name, body, shared);
      if (!isKernel)
        before = functions[name];
    }
}

Module::~Module() {
  for (auto &[name, address] : globals)
    release(address);
}

} // namespace emulator
