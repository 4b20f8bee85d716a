// Finds recipes, and prints them.

#include "rp/Formats/Recipe.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/YAMLParser.h"

using namespace llvm;

namespace rp {
namespace {

struct BuiltIn {
  StringLiteral name, text;
};

/// The build generates these from the files in recipes/.
constexpr BuiltIn builtIns[] = {
#include "rp/Formats/BuiltInRecipes.inc"
};

std::string builtInNames() {
  return join(
      map_range(builtIns, [](const BuiltIn &each) { return each.name; }), ", ");
}

} // namespace

Error Recipe::Rule::refuse(const Twine &cause) const {
  return createStringError(line ? file + ":" + Twine(line) + ": " + cause
                                : cause);
}

Expected<StringRef> Recipe::builtInText(StringRef name) {
  for (const BuiltIn &each : builtIns)
    if (name.trim().equals_insensitive(each.name))
      return each.text;
  return createStringError("unknown recipe '" + name +
                           "'; the built-in ones are " + builtInNames());
}

Expected<Recipe> Recipe::load(StringRef source) {
  if (std::optional<StringRef> text = expectedToOptional(builtInText(source)))
    return parse(*text, source.trim().lower());
  if ((source.starts_with("{") || source.starts_with("[") ||
       source.contains('\n')) &&
      !sys::fs::exists(source))
    return parse(source, "<recipe>");
  auto file = MemoryBuffer::getFile(source);
  if (std::optional<Format> format =
          file ? std::nullopt : expectedToOptional(Format::parse(source))) {
    StringRef scale =
        format->isFloat() && format->bits() > 8 ? "" : "+scale=row";
    return createStringError(
        "'" + source +
        "' is a format, not a recipe; to round the weights to "
        "it, give the recipe '{weights: " +
        source + (format->isBlock() ? "" : scale) +
        "}'. The built-in recipes are " + builtInNames());
  }
  if (!file)
    return createStringError("cannot read the recipe '" + source +
                             "': " + file.getError().message() +
                             "; the built-in ones are " + builtInNames());
  return parse((*file)->getBuffer(), source);
}

Expected<Recipe> Recipe::of(const std::optional<std::string> &format,
                            const std::optional<std::string> &sites,
                            const std::optional<std::string> &source) {
  if (source && (format || sites))
    return createStringError(
        "--recipe says what to round and where, so it takes no --round or "
        "--round-at; add a rule to it");
  if (sites && !format)
    return createStringError(
        "--round-at needs --round, which says what to round to");
  if (!format)
    return source ? load(*source) : Recipe();
  Expected<Format> parsed = Format::parse(*format);
  if (!parsed)
    return parsed.takeError();
  return Recipe{parsed->str(), {{sites.value_or("all"), *parsed}}};
}

Error Recipe::addDefaultKernel(StringRef text) {
  Kernel kernel;
  if (text.trim().equals_insensitive("none"))
    return Error::success();
  if (Error error = AttentionKernel::parse(text).moveInto(kernel))
    return error;
  rules.push_back(
      {.at = "contractions", .attention = kernel, .isDefault = true});
  return Error::success();
}

bool Recipe::hasKernels() const {
  return any_of(rules, [](const Rule &rule) { return rule.attention; });
}

void Recipe::print(raw_ostream &os) const {
  os << "version: " << recipeVersion
     << "\nrules:" << (rules.empty() ? " []\n" : "\n");
  for (const Rule &rule : rules) {
    os << "  - {at: \""
       << yaml::escape(StringRef(rule.at).trim(), /*EscapePrintable=*/false)
       << '"';
    if (rule.round)
      os << ", round: \"" << spell(*rule.round) << '"';
    if (rule.accumulate)
      os << ", accumulate: \"" << spell(*rule.accumulate) << '"';
    if (rule.attention)
      os << ", attention: \"" << spell(*rule.attention) << '"';
    os << (rule.isOptional ? ", optional: true}\n" : "}\n");
  }
}

} // namespace rp
