// The dotted names of layers, arguments and results, and globs over them.

#include "rp/Sites/Names.h"

#include "rp/Dialect/RP/Marks.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <set>

using namespace mlir;

namespace rp {
namespace {

/// Whether JAX adds this word to a name stack for one of its own constructs.
bool isConstruct(StringRef word, StringRef before) {
  return llvm::is_contained<StringRef>(
             {"checkpoint", "closed_call", "cond", "core_call",
              "custom_jvp_call", "custom_vjp_call", "rematted_computation",
              "shard_map", "while"},
             word) ||
         (word == "body" && before == "while") ||
         (word.starts_with("branch_") && before == "cond") ||
         word.contains("->");
}

/// Whether the word is a JAX transformation, which wraps a name as in
/// `jvp(layer)`.
bool isTransform(StringRef word) {
  return llvm::is_contained<StringRef>(
      {"jit", "jvp", "pjit", "pmap", "transpose", "vmap"}, word);
}

/// The end of the first word. Parentheses that do not belong to a
/// transformation, as in `conv(3x3)`, are part of the word.
size_t endOfWord(StringRef stack) {
  size_t end = stack.find_first_of("/()");
  while (end != StringRef::npos && stack[end] == '(' &&
         !isTransform(stack.take_front(end))) {
    end = stack.find_first_of("/)", end);
    if (end != StringRef::npos && stack[end] == ')')
      end = stack.find_first_of("/()", end + 1);
  }
  return end;
}

class ScopeReader {
public:
  /// An inlined op is also within the scopes of its call sites.
  void read(Location loc) {
    if (auto call = dyn_cast<CallSiteLoc>(loc)) {
      read(call.getCaller());
      read(call.getCallee());
    } else if (auto fused = dyn_cast<FusedLoc>(loc);
               fused && !fused.getLocations().empty()) {
      read(fused.getLocations().front());
    } else if (auto name = dyn_cast<NameLoc>(loc)) {
      // JAX may wrap the name stack in the primitive's name and a colon.
      if (name.getName().getValue().ends_with(":"))
        return read(name.getChildLoc());
      scope.source = name.getChildLoc();
      readStack(name.getName().getValue());
    }
  }

  Scope scope;

private:
  /// Reads a name stack such as `jit(f)/transpose(jvp(Model))/h_0/dot_general`.
  /// The last word names the op itself.
  void readStack(StringRef stack) {
    StringRef before;
    for (size_t end = 0; (end = endOfWord(stack)) != StringRef::npos;) {
      StringRef word = stack.take_front(end);
      bool wraps = stack[end] == '(';
      stack = stack.drop_front(end + 1);
      if (wraps) {
        scope.isDifferentiated |= word == "jvp" || word == "transpose";
        scope.isBackward |= word == "transpose";
        if (word.ends_with("jit") || word == "pmap")
          stack = stack.split(')').second;
      } else if (!word.empty()) {
        scope.isBackward &= word != "rematted_computation";
        add(word, std::exchange(before, word));
      }
    }
  }

  void add(StringRef word, StringRef before) {
    // When a Flax module calls its own method, Flax repeats the module's name
    // with the method appended. Skip that repeat.
    if (isConstruct(word, before) ||
        (word.contains('.') && word.split('.').first == owner))
      return;
    owner = word.count('.') == 1 ? word.split('.').first : word;
    scope.name += (scope.name.empty() ? "" : ".") + word.str();
  }

  StringRef owner;
};

/// The offsets at which the words of `name` end.
SmallVector<size_t> wordEnds(StringRef name) {
  SmallVector<size_t> ends;
  for (size_t i = 1; i <= name.size(); ++i)
    if (i == name.size() || name[i] == '.')
      ends.push_back(i);
  return ends;
}

constexpr size_t mostAlternatives = 1024;

/// Expands a list such as `0-3,8-11` into its numbers. The result is empty for
/// a plain character class, which either means the same or holds no number.
llvm::Expected<std::vector<std::string>> numbersIn(StringRef list) {
  std::vector<std::string> numbers;
  if (!llvm::Regex("^[!^]?[0-9, -]*[0-9][0-9][0-9, -]*$").match(list) &&
      !llvm::Regex("^[0-9 -]*,[0-9, -]*$").match(list))
    return numbers;
  if (llvm::all_of(list, llvm::isDigit)) {
    // Digits that do not ascend, as in `[10]` or `[11]`, are not meant as a
    // character class.
    if (std::ranges::adjacent_find(list, std::greater_equal()) == list.end())
      return numbers;
    return llvm::createStringError(
        "[" + list + "] is a class of single digits; for the number, write " +
        list);
  }
  for (StringRef item : llvm::split(list, ',')) {
    auto [from, to] = item.split('-');
    uint32_t first = 0, last = 0;
    if (from.trim().getAsInteger(10, first) ||
        (item.contains('-') ? to : from).trim().getAsInteger(10, last) ||
        last < first || last - first >= mostAlternatives)
      return llvm::createStringError(
          "[" + list +
          "] is not a list of numbers and ranges, such as [0-3,8-11], "
          "with at most " +
          Twine(mostAlternatives) + " in a range");
    for (uint64_t number = first; number <= last; ++number)
      numbers.push_back(std::to_string(number));
  }
  return numbers;
}

/// Expands the number lists in `glob`, into one glob for each combination.
llvm::Expected<std::vector<std::string>> spellOutNumbers(StringRef glob) {
  std::vector<std::string> globs{""};
  while (!glob.empty()) {
    StringRef part = glob.take_front(glob.front() == '\\' ? 2 : 1);
    std::vector<std::string> choices;
    if (size_t end = glob.find(']'); part == "[" && end != StringRef::npos) {
      part = glob.take_front(end + 1);
      if (llvm::Error error =
              numbersIn(part.drop_front().drop_back()).moveInto(choices))
        return error;
    }
    if (choices.empty())
      choices.emplace_back(part);
    if (globs.size() * choices.size() > mostAlternatives)
      return llvm::createStringError("it expands to more than " +
                                     Twine(mostAlternatives) + " names");
    for (const std::string &start : std::exchange(globs, {}))
      for (const std::string &choice : choices)
        globs.push_back(start + choice);
    glob = glob.drop_front(part.size());
  }
  return globs;
}

} // namespace

Scope Scope::of(Location origin) {
  ScopeReader reader;
  reader.read(origin);
  return reader.scope;
}

Scope Scope::of(Operation *op) {
  // An op in a scalar region takes the scope of the enclosing op.
  while (!takesMarks(op) && op->getParentOp() &&
         !isa<func::FuncOp>(op->getParentOp()))
    op = op->getParentOp();
  Scope scope = of(originLocOf(op));
  scope.isBackward |= hasMark(op, mark::backward);
  return scope;
}

std::string asDotted(StringRef path) {
  std::string dotted;
  for (char c : path.trim())
    if (c == '[' || c == '/')
      dotted += '.';
    else if (!StringRef("]'\"\\").contains(c))
      dotted += c;
  return StringRef(dotted).trim('.').str();
}

std::string pathOf(Value argument) {
  auto name = originLocOf(argument)->findInstanceOf<NameLoc>();
  return name ? asDotted(name.getName().getValue()) : "";
}

std::string pathOfResult(func::FuncOp function, unsigned number) {
  auto name =
      function.getResultAttrOfType<StringAttr>(number, resultNameAttrName);
  if (name && name.empty())
    return "";
  if (!name)
    name = function.getResultAttrOfType<StringAttr>(number, "jax.result_info");
  std::string path = name ? asDotted(name.getValue()) : "";
  return path.empty() || path == "result" ? "result." + std::to_string(number)
                                          : path;
}

llvm::Expected<NamePattern> NamePattern::parse(StringRef glob,
                                               bool ignoresCase) {
  auto refuse = [&](llvm::Error error) {
    return llvm::createStringError("bad pattern '" + glob +
                                   "': " + llvm::toString(std::move(error)));
  };
  NamePattern pattern;
  pattern.ignoresCase = ignoresCase;
  pattern.texts = std::make_shared<std::vector<std::string>>();
  if (llvm::Error error =
          spellOutNumbers(ignoresCase ? glob.lower() : glob.str())
              .moveInto(*pattern.texts))
    return refuse(std::move(error));
  for (StringRef text : *pattern.texts)
    if (llvm::Error error = llvm::GlobPattern::create(text, mostAlternatives)
                                .moveInto(pattern.globs.emplace_back()))
      return refuse(std::move(error));
  return pattern;
}

bool NamePattern::matchesStart(StringRef name) const {
  return llvm::any_of(wordEnds(name), [&](size_t end) {
    StringRef start = name.take_front(end);
    return llvm::any_of(globs, [&](const llvm::GlobPattern &glob) {
      return ignoresCase ? glob.match(start.lower()) : glob.match(start);
    });
  });
}

bool NamePattern::matchesWithin(StringRef name) const {
  for (; !name.empty(); name = name.split('.').second)
    if (matchesStart(name))
      return true;
  return false;
}

std::string adviseOnName(StringRef wanted, ArrayRef<std::string> names) {
  constexpr size_t most = 4, longestCompared = 256;
  wanted = wanted.take_front(longestCompared);
  std::set<StringRef> parts;
  for (StringRef name : names) {
    SmallVector<size_t> ends = wordEnds(name);
    size_t words = std::min(wanted.count('.') + 1, ends.size());
    for (size_t first = 0; words > 0 && first + words <= ends.size(); ++first)
      parts.insert(
          name.slice(first ? ends[first - 1] + 1 : 0, ends[first + words - 1]));
  }
  // Names that contain `wanted` rank first, however long they are.
  std::set<std::tuple<bool, unsigned, StringRef>> ranked;
  for (StringRef part : parts)
    ranked.emplace(!part.contains_insensitive(wanted.trim('*')),
                   wanted.edit_distance_insensitive(part), part);
  SmallVector<StringRef> nearest;
  for (const auto &entry : ranked)
    if (nearest.size() < most)
      nearest.push_back(std::get<StringRef>(entry));
  return nearest.empty()
             ? "; the program has no such names, as when it is exported "
               "without debug_info=True"
             : "; the nearest names are " + llvm::join(nearest, ", ");
}

} // namespace rp
