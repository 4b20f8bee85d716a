// Matches a file's arrays to a function's parameters.

#include "ArrayNames.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using llvm::createStringError;

namespace rp {
namespace {

/// Normalizes a name: `a['b.c']` and `a/b/c` both become `.a.b.c`.
std::string wordsOf(StringRef name) {
  SmallVector<StringRef> words;
  llvm::SplitString(name, words, "[]'\"\\./");
  return "." + llvm::join(words, ".");
}

/// The suffixes of a normalized name: `.a.b.c`, `.b.c` and `.c`.
SmallVector<StringRef> endingsOf(StringRef words) {
  SmallVector<StringRef> endings;
  for (size_t start = 0; start != StringRef::npos;
       start = words.find('.', start + 1))
    endings.push_back(words.substr(start));
  return endings;
}

std::string namesOf(ArrayRef<StoredArray> arrays) {
  constexpr size_t most = 8;
  return llvm::join(llvm::map_range(arrays.take_front(most),
                                    [](const StoredArray &array) {
                                      return "'" + array.name + "'";
                                    }),
                    ", ") +
         (arrays.empty()         ? "none"
          : arrays.size() > most ? ", ..."
                                 : "");
}

/// Matches a file's arrays by name, using each array at most once.
class Matcher {
public:
  llvm::Error add(const StoredArray &array) {
    if (array.name.empty())
      return llvm::Error::success();
    std::string words = wordsOf(array.name);
    if (!byName.try_emplace(words, &array).second)
      return createStringError("two arrays have names like '" + array.name +
                               "'; give each as FILE:NAME");
    for (StringRef ending : endingsOf(words))
      byEnding[ending].push_back(&array);
    return llvm::Error::success();
  }

  /// Takes the array whose name is the longest suffix of the parameter's name.
  const StoredArray *takeEnding(const Parameter &parameter) {
    std::string words = wordsOf(parameter.name);
    for (StringRef ending : endingsOf(words))
      if (const StoredArray *array = byName.lookup(ending);
          array && taken.insert(array).second)
        return array;
    return nullptr;
  }

  /// The unused arrays whose names are a prefix followed by the parameter's
  /// name. The prefix may replace the name's first word, as `model` replaces
  /// `params`.
  Chosen findPrefixed(const Parameter &parameter) const {
    std::string words = wordsOf(parameter.name);
    SmallVector<StringRef> endings = endingsOf(words);
    for (StringRef ending : ArrayRef(endings).take_front(2))
      if (Chosen found = llvm::filter_to_vector(
              byEnding.lookup(ending),
              [&](const StoredArray *array) { return !taken.contains(array); });
          !found.empty())
        return found;
    return {};
  }

  DenseSet<const StoredArray *> taken;

private:
  llvm::StringMap<const StoredArray *> byName;
  llvm::StringMap<Chosen> byEnding;
};

/// Matches arrays to the leading `parameters`, up to the first one without a
/// match. The result is empty if no name matches at all.
llvm::Expected<Chosen> chooseByName(ArrayRef<StoredArray> arrays,
                                    ArrayRef<Parameter> parameters) {
  Matcher matcher;
  for (const StoredArray &array : arrays)
    if (llvm::Error error = matcher.add(array))
      return error;
  Chosen chosen;
  for (const Parameter &parameter : parameters)
    chosen.push_back(matcher.takeEnding(parameter));

  // If the next parameter matches without a prefix, try no prefixes for the
  // other parameters, whose arrays may be in another file. Otherwise match
  // longer names first, because `model.head.w` ends in both `head.w` and `w`.
  auto order = llvm::to_vector(
      llvm::seq(chosen.empty() || chosen.front() ? 0 : chosen.size()));
  std::ranges::sort(order, {}, [&](size_t number) {
    return std::pair(-llvm::count(wordsOf(parameters[number].name), '.'),
                     number);
  });
  SmallVector<Chosen> candidates(chosen.size());
  for (size_t number : order)
    if (!chosen[number])
      if (candidates[number] = matcher.findPrefixed(parameters[number]);
          candidates[number].size() == 1)
        matcher.taken.insert(chosen[number] = candidates[number].front());

  size_t count = llvm::find(chosen, nullptr) - chosen.begin();
  if (count < chosen.size() && !candidates[count].empty())
    return createStringError(
        "both '" + candidates[count][0]->name + "' and '" +
        candidates[count][1]->name + "' could be the parameter '" +
        parameters[count].name + "'; give each array as FILE:NAME");
  if (count == 0 && !matcher.taken.empty())
    return createStringError("no array is named after the next parameter, '" +
                             parameters.front().name + "'; the file has " +
                             namesOf(arrays));
  chosen.truncate(count);
  return chosen;
}

/// Fails if assigning the arrays in name order might not be what the user
/// meant.
llvm::Error checkOrderOfNames(ArrayRef<StoredArray> arrays,
                              ArrayRef<Parameter> parameters) {
  if (!llvm::is_sorted(arrays, [](const StoredArray &a, const StoredArray &b) {
        return StringRef(a.name).compare_numeric(b.name) < 0;
      }))
    return createStringError("the names sort differently as text and as "
                             "numbers, and match no parameter's; "
                             "give each array as FILE:NAME, or export the "
                             "program with debug_info=True");
  // If all shapes differ, a wrong order is caught later as a shape mismatch.
  std::set<Dims> shapes;
  for (auto [array, parameter] : llvm::zip(arrays, parameters))
    if (!shapes.insert(array.shape).second && !parameter.name.empty())
      return createStringError("no array is named after a parameter such as '" +
                               parameter.name + "'; the file has " +
                               namesOf(arrays) +
                               "; rename them, or give each as FILE:NAME");
  return llvm::Error::success();
}

} // namespace

llvm::Expected<Chosen> chooseArrays(ArrayRef<StoredArray> arrays,
                                    ArrayRef<Parameter> parameters,
                                    std::optional<StringRef> name,
                                    bool keepsOrder) {
  if (name) {
    const auto *named = std::ranges::find(arrays, *name, &StoredArray::name);
    if (named == arrays.end())
      return createStringError("there is no array '" + *name +
                               "'; the file has " + namesOf(arrays));
    return Chosen{named};
  }
  llvm::Expected<Chosen> chosen = chooseByName(arrays, parameters);
  if (!chosen || !chosen->empty())
    return chosen;
  if (!keepsOrder)
    if (llvm::Error error = checkOrderOfNames(arrays, parameters))
      return error;
  return Chosen(llvm::make_pointer_range(arrays));
}

} // namespace rp
