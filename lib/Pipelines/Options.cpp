// Parsing the value of each type of option.

#include "rp/Pipelines/Options.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using llvm::Error;

namespace rp {
namespace {

constexpr OptionInfo table[] = {
#define RP_OPTION(field, name, Type, initial, use, valueName, help)            \
  {name, #Type, initial, OptionInfo::use, valueName, help},
#include "rp/Pipelines/Options.def"
};

Error refuse(StringRef name, StringRef wanted, StringRef text) {
  return llvm::createStringError("--" + name + " takes " + wanted + ", not '" +
                                 text + "'");
}

SmallVector<StringRef> itemsOf(StringRef list) {
  SmallVector<StringRef> items;
  list.split(items, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  return items;
}

Error parse(StringRef, StringRef text, Settings::Text &value) {
  value = text;
  return Error::success();
}

Error parse(StringRef, StringRef text, Settings::Texts &values) {
  for (StringRef item : itemsOf(text))
    values.emplace_back(item);
  return Error::success();
}

Error parse(StringRef, StringRef text, Settings::Repeated &values) {
  values.items.emplace_back(text);
  return Error::success();
}

Error parse(StringRef name, StringRef text, Settings::Flag &value) {
  value = text.empty() || text == "1" || text.equals_insensitive("true");
  return value || text == "0" || text.equals_insensitive("false")
             ? Error::success()
             : refuse(name, "true or false", text);
}

template <std::integral T>
Error parse(StringRef name, StringRef text, T &value) {
  if (text.getAsInteger(0, value))
    return refuse(name,
                  std::is_signed_v<T> ? "a whole number"
                                      : "a whole number from 0 to 2^64 - 1",
                  text);
  return Error::success();
}

Error parse(StringRef name, StringRef text, Settings::Real &value) {
  return llvm::to_float(text, value) && !text.empty()
             ? Error::success()
             : refuse(name, "a number", text);
}

Error parse(StringRef name, StringRef text, Settings::Widths &widths) {
  std::set<int> found;
  for (StringRef item : itemsOf(text)) {
    auto [from, to] = item.split(':');
    int16_t first = 0, last = 0;
    if (from.getAsInteger(10, first) ||
        (item.contains(':') ? to : from).getAsInteger(10, last) || first > last)
      return refuse(name, "FIRST:LAST, or a list of numbers", text);
    for (int width = first; width <= last; ++width)
      found.insert(width);
  }
  widths.assign(found.begin(), found.end());
  return Error::success();
}

Error parse(StringRef, StringRef text, Settings::Model &model) {
  const auto *found = llvm::find(precisionModelNames, text);
  if (found == std::end(precisionModelNames))
    return llvm::createStringError(
        "unknown precision model '" + text + "'; the models are " +
        llvm::join(ArrayRef(precisionModelNames), ", "));
  model = static_cast<PrecisionModel>(found - precisionModelNames);
  return Error::success();
}

} // namespace

std::vector<OptionInfo> OptionInfo::list(unsigned uses) {
  std::vector<OptionInfo> rows;
  llvm::copy_if(table, std::back_inserter(rows),
                [&](const OptionInfo &row) { return row.use & uses; });
  return rows;
}

StringRef OptionInfo::helpOf(StringRef name) {
  return llvm::find_if(table,
                       [&](const OptionInfo &row) { return row.name == name; })
      ->help;
}

Settings::Settings() {
  for (const OptionInfo &row : table)
    if (!row.defaultValue.empty())
      llvm::cantFail(set(row.name, row.defaultValue, row.use));
  given.clear();
}

Error Settings::set(StringRef name, StringRef value, unsigned uses) {
#define RP_OPTION(field, ownName, Type, initial, use, ...)                     \
  if (name == (ownName) && (uses & OptionInfo::use)) {                         \
    given.insert(name);                                                        \
    return parse(name, value, field);                                          \
  }
#include "rp/Pipelines/Options.def"
  auto names = llvm::map_to_vector(
      OptionInfo::list(uses), [](const OptionInfo &row) { return row.name; });
  return llvm::createStringError("unknown option '" + name +
                                 "'; the options are " +
                                 llvm::join(names, ", "));
}

RoundingOptions Settings::rounding() const {
  auto ifGiven = [&](StringRef name, const Text &value) {
    return isGiven(name) ? std::optional(value) : std::nullopt;
  };
  return {ifGiven("round", round),
          ifGiven("round-at", roundAt),
          ifGiven("accumulate", accumulate),
          recipe.items.empty() ? std::nullopt
                               : std::optional(recipe.items.back()),
          ifGiven("attention", attention),
          weightArgnums,
          weightArgnames};
}

} // namespace rp
