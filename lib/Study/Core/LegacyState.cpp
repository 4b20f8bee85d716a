// Reads the states of versions 1 and 2, so that studies saved by earlier
// releases can be resumed.

#include "ResultStore.h"

#include "llvm/ADT/StringExtras.h"

#include <charconv>

using namespace mlir;

namespace rp {
namespace {

/// Reads numbers that are separated by spaces.
class NumberReader {
public:
  explicit NumberReader(StringRef text) : text(text) {}

  int64_t integer() { return next<int64_t>(); }
  int exponent() { return next<int>(); }
  double real() { return next<double>(); }
  /// Reads the length of a list, which cannot exceed that of the text.
  size_t length() {
    auto count = next<size_t>();
    isValid &= count <= text.size();
    return isValid ? count : 0;
  }

  bool hasReadAll() const { return isValid && text.empty(); }

private:
  template <typename Number>
  Number next() {
    Number number{};
    auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    isValid &= error == std::errc();
    text = text.drop_front(end - text.begin()).ltrim();
    return number;
  }

  StringRef text;
  bool isValid = true;
};

RangeProfile readRange(NumberReader &in) {
  RangeProfile range{.values = in.integer(),
                     .overflowed = in.integer(),
                     .vanished = in.integer(),
                     .smallest = in.real(),
                     .largest = in.real(),
                     .firstOctave = in.exponent()};
  range.octaves.resize(in.length());
  for (int64_t &count : range.octaves)
    count = in.integer();
  return range;
}

/// The numbers stand in the order in which this function names them.
Totals readTotals(NumberReader &in) {
  Totals totals{.nextBatch = in.integer(),
                .batches = in.integer(),
                .gaveUp = in.integer() != 0,
                .agreeingRows = in.integer(),
                .rows = in.integer()};
  totals.scores = {.pairs = in.real(),
                   .sum = in.real(),
                   .count = in.real(),
                   .referenceSum = in.real(),
                   .referenceCount = in.real(),
                   .differences = in.real(),
                   .differenceSquares = in.real(),
                   .differenceCountProducts = in.real(),
                   .countSquares = in.real()};
  totals.outputs.resize(in.length());
  for (OutputTotals &output : totals.outputs)
    output = {.distance = {.differenceNorm = in.real(),
                           .referenceNorm = in.real(),
                           .largest = in.real(),
                           .nonFinite = in.integer()},
              .argument = in.integer(),
              .change = in.real()};
  totals.curve.resize(in.length());
  for (double &point : totals.curve)
    point = in.real();
  totals.ranges.resize(in.length());
  for (RangeProfile &range : totals.ranges)
    range = readRange(in);
  return totals;
}

} // namespace

llvm::Expected<ResultStore> readLegacyState(const llvm::json::Value &state,
                                            int version) {
  std::string digests;
  std::map<std::string, std::string> texts;
  llvm::json::Path::Root root("state");
  llvm::json::ObjectMapper fields(state, root);
  if (!fields || !fields.map("batches", digests) ||
      !fields.map("tallies", texts))
    return root.getError();

  ResultStore store{.hasVersion1Digests = version == 1};
  for (StringRef digest : llvm::split(digests, ' '))
    if (!digest.empty())
      store.digests.emplace_back(digest);
  for (const auto &[key, text] : texts) {
    NumberReader in(text);
    store.totals[key] = readTotals(in);
    if (!in.hasReadAll())
      return llvm::createStringError("the state of '" + key + "' is damaged");
  }
  return store;
}

} // namespace rp
