// Parses a recipe from YAML, which includes JSON.

#include "rp/Formats/Recipe.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/YAMLParser.h"

using namespace llvm;

namespace rp {
namespace {

/// Parsing stops at the first error, from this parser or from the YAML scanner.
/// It therefore never recurses deeper than a valid recipe nests.
class Parser {
public:
  Parser(StringRef text, StringRef name)
      : recipe{name.str(), {}}, stream(text, sources) {
    sources.setDiagHandler(
        [](const SMDiagnostic &diagnostic, void *self) {
          constexpr size_t longestQuoted = 24;
          std::string line = yaml::escape(diagnostic.getLineContents().substr(
              diagnostic.getColumnNo(), longestQuoted));
          static_cast<Parser *>(self)->failAt(
              diagnostic.getLineNo(), "this is not YAML or JSON, near '" +
                                          line +
                                          "': " + diagnostic.getMessage());
        },
        this);
  }

  Expected<Recipe> parse() {
    bool isRead = false;
    for (yaml::Document &document : stream) {
      yaml::Node *root = document.getRoot();
      if (isa_and_present<yaml::NullNode>(root))
        continue;
      if (std::exchange(isRead, true))
        fail(root, "a second document begins, but a file holds one recipe");
      if (!failure.empty() || !readRoot(root))
        break;
    }
    if (!failure.empty())
      return createStringError(failure);
    if (!isRead)
      return createStringError(recipe.name + ":1: the recipe is empty");
    return std::move(recipe);
  }

private:
  unsigned lineOf(yaml::Node &node) const {
    return sources.FindLineNumber(node.getSourceRange().Start);
  }

  void failAt(unsigned line, const Twine &cause) {
    if (failure.empty())
      failure = (recipe.name + ":" + Twine(line) + ": " + cause).str();
  }

  bool fail(yaml::Node *node, const Twine &cause) {
    if (node)
      failAt(lineOf(*node), cause);
    return false;
  }

  bool readText(yaml::Node *node, StringRef what, std::string &text) {
    if (node && !node->getRawTag().empty())
      return fail(node, "YAML takes '" + node->getRawTag() +
                            "' for a tag; put the text in quotes");
    if (node && !node->getAnchor().empty())
      return fail(node, "YAML takes '&" + node->getAnchor() +
                            "' for an anchor; put the text in quotes");
    SmallString<32> storage;
    if (auto *scalar = dyn_cast_if_present<yaml::ScalarNode>(node))
      text = scalar->getValue(storage).trim();
    else if (auto *block = dyn_cast_if_present<yaml::BlockScalarNode>(node))
      text = block->getValue().trim();
    else
      return fail(node, "expected " + what);
    return true;
  }

  /// Calls `read` with each key, as it is written.
  bool readEntries(yaml::MappingNode &entries,
                   function_ref<bool(StringRef, yaml::KeyValueNode &)> read) {
    StringSet<> seen;
    for (yaml::KeyValueNode &entry : entries) {
      std::string key;
      if (!readText(entry.getKey(), "a key", key))
        return false;
      // Only keywords must be unique. Other keys are sites, which are
      // case-sensitive and may repeat.
      if (isKeyword(key) && !seen.insert(StringRef(key).lower()).second)
        return fail(entry.getKey(), "'" + key + "' is given twice");
      if (!read(key, entry))
        return false;
    }
    return failure.empty();
  }

  static bool isKeyword(StringRef key) {
    return is_contained<StringRef>(
        {"version", "rules", "at", "round", "accumulate", "optional"},
        key.lower());
  }

  bool readRoot(yaml::Node *root) {
    if (isa_and_present<yaml::SequenceNode>(root))
      return readRules(root);
    auto *entries = dyn_cast_if_present<yaml::MappingNode>(root);
    if (!entries)
      return fail(root, "expected 'version: 1' and 'rules:', a list of {at: "
                        "SITES, round: FORMAT}");
    bool isLong = false, hasRules = false;
    auto read = [&](StringRef key, yaml::KeyValueNode &entry) {
      isLong |= isKeyword(key);
      if (key.equals_insensitive("version"))
        return readVersion(entry.getValue());
      if (key.equals_insensitive("rules"))
        return (hasRules = true) && readRules(entry.getValue());
      if (isLong)
        return fail(entry.getKey(), "unknown key '" + key +
                                        "'; a recipe has version and rules");
      return readShortRule(key, entry);
    };
    return readEntries(*entries, read) &&
           (hasRules || !isLong || fail(root, "the recipe has no 'rules'"));
  }

  bool readVersion(yaml::Node *node) {
    std::string text;
    double version = 0;
    return readText(node, "a version", text) &&
           ((to_float(text, version) && version == recipeVersion) ||
            fail(node, "the recipe has version '" + text +
                           "', but this rp reads version " +
                           Twine(recipeVersion)));
  }

  Recipe::Rule &addRule(yaml::Node &node) {
    return recipe.rules.emplace_back(
        Recipe::Rule{.at = "", .file = recipe.name, .line = lineOf(node)});
  }

  bool readRules(yaml::Node *node) {
    auto *list = dyn_cast_if_present<yaml::SequenceNode>(node);
    if (!list)
      return fail(node, "expected a list of rules");
    for (yaml::Node &item : *list) {
      auto *fields = dyn_cast<yaml::MappingNode>(&item);
      if (!fields)
        return fail(
            &item,
            "expected a rule, such as {at: weights, round: int8+scale=row}");
      if (!readFields(*fields, addRule(item)))
        return false;
    }
    return failure.empty();
  }

  /// `SITES: FORMAT`, or `SITES: {round: FORMAT, ...}`.
  bool readShortRule(StringRef sites, yaml::KeyValueNode &entry) {
    Recipe::Rule &rule = addRule(*entry.getKey());
    rule.at = sites;
    auto *fields = dyn_cast_if_present<yaml::MappingNode>(entry.getValue());
    return fields ? readFields(*fields, rule) : readChoice(entry, rule.round);
  }

  bool readFields(yaml::MappingNode &fields, Recipe::Rule &rule) {
    auto read = [&](StringRef key, yaml::KeyValueNode &entry) {
      if (key.equals_insensitive("at") && rule.at.empty())
        return readSites(entry.getValue(), rule);
      if (key.equals_insensitive("round"))
        return readChoice(entry, rule.round);
      if (key.equals_insensitive("accumulate"))
        return readChoice(entry, rule.accumulate);
      if (key.equals_insensitive("attention"))
        return rule.attention
                   ? fail(entry.getKey(), "'" + key + "' is given twice")
                   : readChoice(entry, rule.attention, "a kernel");
      if (key.equals_insensitive("optional"))
        return readFlag(entry.getValue(), rule.isOptional);
      return fail(entry.getKey(), "unknown key '" + key +
                                      "'; a rule has at, round, accumulate, "
                                      "attention and optional, and "
                                      "sites with a comma need quotes");
    };
    if (!readEntries(fields, read))
      return false;
    if (rule.at.empty())
      return fail(&fields, "the rule has no 'at', which names its sites");
    return rule.round || rule.accumulate || rule.attention ||
           fail(
               &fields,
               "the rule has neither 'round' nor 'accumulate' nor 'attention'");
  }

  /// A list of sites is their union.
  bool readSites(yaml::Node *node, Recipe::Rule &rule) {
    auto *list = dyn_cast_if_present<yaml::SequenceNode>(node);
    if (!list)
      return readText(node, "sites, in quotes if they start with '!'", rule.at);
    std::vector<std::string> parts;
    for (yaml::Node &item : *list)
      if (!readText(&item, "sites", parts.emplace_back()))
        return false;
    rule.at = join(parts, ", ");
    return failure.empty();
  }

  template <typename T>
  bool readChoice(yaml::KeyValueNode &entry,
                  std::optional<std::optional<T>> &choice,
                  StringRef kind = "a format") {
    std::string wanted = (kind + ", or none").str();
    // Report at the key: YAML locates a missing value on the next line.
    if (isa_and_present<yaml::NullNode>(entry.getValue()))
      return fail(entry.getKey(), "expected " + wanted);
    std::string text;
    if (!readText(entry.getValue(), wanted, text))
      return false;
    choice.emplace();
    if (is_contained<StringRef>({"none", "null", "~"}, StringRef(text).lower()))
      return true;
    Error error = T::parse(text).moveInto(*choice);
    return !error || fail(entry.getValue(), toString(std::move(error)));
  }

  bool readFlag(yaml::Node *node, bool &flag) {
    std::string text;
    if (!readText(node, "true or false", text))
      return false;
    std::optional<bool> value = yaml::parseBool(StringRef(text).lower());
    flag = value.value_or(false);
    return value ||
           fail(node, "expected true or false, but found '" + text + "'");
  }

  Recipe recipe;
  std::string failure;
  SourceMgr sources;
  yaml::Stream stream;
};

/// Turns `//` comments, which people add to JSON, into YAML comments. Also
/// replaces the no-break spaces that come with text pasted from web pages.
std::string asYaml(StringRef text) {
  std::string yaml = join(split(text, "\xC2\xA0"), " ");
  bool isQuoted = false;
  for (size_t i = 0; i < yaml.size(); ++i) {
    if (yaml[i] == '\\')
      ++i;
    else if (yaml[i] == '"' || yaml[i] == '\n')
      isQuoted = yaml[i] == '"' && !isQuoted;
    else if (!isQuoted && StringRef(yaml).substr(i).starts_with("//") &&
             (i == 0 || StringRef(" \t\n,[]{}\"").contains(yaml[i - 1])))
      yaml.replace(i, 2, " #");
  }
  return yaml;
}

} // namespace

Expected<Recipe> Recipe::parse(StringRef text, StringRef name) {
  if (text.size() > maxRecipeBytes)
    return createStringError(name + ": a recipe has at most " +
                             Twine(maxRecipeBytes >> 20) + " MiB");
  const auto *cursor = text.bytes_begin();
  if (!isLegalUTF8String(&cursor, text.bytes_end()) || text.contains('\0')) {
    size_t end = std::min<size_t>(cursor - text.bytes_begin(), text.find('\0'));
    return createStringError(name + ":" +
                             Twine(text.take_front(end).count('\n') + 1) +
                             ": the recipe is not UTF-8 text");
  }
  return Parser(asYaml(text), name).parse();
}

} // namespace rp
