// Writes a study's measurements as JSON, and reads them back exactly.

#include "ResultStore.h"

#include "llvm/Support/FormatVariadic.h"

#include <charconv>

using namespace mlir;
using llvm::createStringError;

namespace json = llvm::json;

namespace rp {
namespace {

/// The version of the state's format. `readLegacyState` reads the earlier ones.
constexpr int stateVersion = 3;

/// A double that survives a trip through JSON. A JSON number cannot be infinite
/// or NaN, and parsers read -0 as 0, so those values are written as strings.
struct ExactDouble {
  double value = 0;
};

json::Value toJSON(ExactDouble number) {
  StringRef magnitude = std::isnan(number.value)   ? "nan"
                        : std::isinf(number.value) ? "inf"
                                                   : "0";
  bool isNegative = std::signbit(number.value);
  if (std::isfinite(number.value) && !(number.value == 0 && isNegative))
    return number.value;
  return ((isNegative ? "-" : "") + magnitude).str();
}

bool fromJSON(const json::Value &value, ExactDouble &number, json::Path path) {
  if (std::optional<StringRef> text = value.getAsString())
    if (auto [end, error] =
            std::from_chars(text->begin(), text->end(), number.value);
        error == std::errc() && end == text->end())
      return true;
  return json::fromJSON(value, number.value, path);
}

bool mapExact(json::ObjectMapper &fields, StringLiteral name, double &value) {
  ExactDouble number;
  bool isRead = fields.map(name, number);
  value = number.value;
  return isRead;
}

} // namespace

// llvm::json finds these by argument-dependent lookup, so they stand in the
// namespace of their types.

static json::Value toJSON(const PairedScores &scores) {
  return json::Object{
      {"pairs", ExactDouble{scores.pairs}},
      {"sum", ExactDouble{scores.sum}},
      {"count", ExactDouble{scores.count}},
      {"reference_sum", ExactDouble{scores.referenceSum}},
      {"reference_count", ExactDouble{scores.referenceCount}},
      {"differences", ExactDouble{scores.differences}},
      {"difference_squares", ExactDouble{scores.differenceSquares}},
      {"difference_count_products",
       ExactDouble{scores.differenceCountProducts}},
      {"count_squares", ExactDouble{scores.countSquares}}};
}

static bool fromJSON(const json::Value &value, PairedScores &scores,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && mapExact(fields, "pairs", scores.pairs) &&
         mapExact(fields, "sum", scores.sum) &&
         mapExact(fields, "count", scores.count) &&
         mapExact(fields, "reference_sum", scores.referenceSum) &&
         mapExact(fields, "reference_count", scores.referenceCount) &&
         mapExact(fields, "differences", scores.differences) &&
         mapExact(fields, "difference_squares", scores.differenceSquares) &&
         mapExact(fields, "difference_count_products",
                  scores.differenceCountProducts) &&
         mapExact(fields, "count_squares", scores.countSquares);
}

static json::Value toJSON(const OutputTotals &output) {
  const Distance &distance = output.distance;
  return json::Object{{"difference_norm", ExactDouble{distance.differenceNorm}},
                      {"reference_norm", ExactDouble{distance.referenceNorm}},
                      {"largest_difference", ExactDouble{distance.largest}},
                      {"non_finite", distance.nonFinite},
                      {"updated_argument", output.argument},
                      {"update_norm", ExactDouble{output.change}}};
}

static bool fromJSON(const json::Value &value, OutputTotals &output,
                     json::Path path) {
  Distance &distance = output.distance;
  json::ObjectMapper fields(value, path);
  return fields &&
         mapExact(fields, "difference_norm", distance.differenceNorm) &&
         mapExact(fields, "reference_norm", distance.referenceNorm) &&
         mapExact(fields, "largest_difference", distance.largest) &&
         fields.map("non_finite", distance.nonFinite) &&
         fields.map("updated_argument", output.argument) &&
         mapExact(fields, "update_norm", output.change);
}

static json::Value toJSON(const RangeProfile &range) {
  return json::Object{{"values", range.values},
                      {"overflowed", range.overflowed},
                      {"vanished", range.vanished},
                      {"smallest", ExactDouble{range.smallest}},
                      {"largest", ExactDouble{range.largest}},
                      {"first_exponent", range.firstOctave},
                      {"counts", range.octaves}};
}

static bool fromJSON(const json::Value &value, RangeProfile &range,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("values", range.values) &&
         fields.map("overflowed", range.overflowed) &&
         fields.map("vanished", range.vanished) &&
         mapExact(fields, "smallest", range.smallest) &&
         mapExact(fields, "largest", range.largest) &&
         fields.map("first_exponent", range.firstOctave) &&
         fields.map("counts", range.octaves);
}

static json::Value toJSON(const Totals &totals) {
  json::Array curve;
  for (double point : totals.curve)
    curve.push_back(ExactDouble{point});
  json::Object fields{{"next_batch", totals.nextBatch},
                      {"batches", totals.batches},
                      {"gave_up", totals.gaveUp},
                      {"agreeing_rows", totals.agreeingRows},
                      {"rows", totals.rows},
                      {"outputs", totals.outputs},
                      {"scores", totals.scores},
                      {"curve", std::move(curve)},
                      {"ranges", totals.ranges}};
  json::Object harms;
  for (const auto &[key, harm] : totals.harms)
    harms[key] = ExactDouble{harm};
  if (!harms.empty())
    fields["harms"] = std::move(harms);
  return fields;
}

static bool fromJSON(const json::Value &value, Totals &totals,
                     json::Path path) {
  std::vector<ExactDouble> curve;
  std::map<std::string, ExactDouble> harms;
  json::ObjectMapper fields(value, path);
  bool isRead =
      fields && fields.map("next_batch", totals.nextBatch) &&
      fields.map("batches", totals.batches) &&
      fields.map("gave_up", totals.gaveUp) &&
      fields.map("agreeing_rows", totals.agreeingRows) &&
      fields.map("rows", totals.rows) &&
      fields.map("outputs", totals.outputs) &&
      fields.map("scores", totals.scores) && fields.map("curve", curve) &&
      fields.map("ranges", totals.ranges) && fields.mapOptional("harms", harms);
  for (const auto &[key, harm] : harms)
    totals.harms[key] = harm.value;
  for (ExactDouble point : curve)
    totals.curve.push_back(point.value);
  return isRead;
}

namespace {

llvm::Expected<ResultStore> readState(const json::Value &state) {
  int version = 0;
  json::Path::Root root("state");
  json::ObjectMapper fields(state, root);
  if (!fields || !fields.map("version", version))
    return root.getError();
  if (version < 1 || version > stateVersion)
    return createStringError("its state has version " + Twine(version) +
                             ", but this release of rp reads versions 1 to " +
                             Twine(stateVersion));
  if (version < stateVersion)
    return readLegacyState(state, version);

  ResultStore store;
  if (!fields.map("digests", store.digests) ||
      !fields.map("totals", store.totals) ||
      !fields.mapOptional("has_version_1_digests", store.hasVersion1Digests) ||
      !fields.mapOptional("metric_state", store.metricState))
    return root.getError();
  return store;
}

/// Adding to a histogram allocates by its exponents, so those from a file are
/// checked first.
bool hasValidExponents(const RangeProfile &range) {
  constexpr int mostOctaves = 2048;
  return range.firstOctave > -mostOctaves && range.firstOctave < mostOctaves &&
         range.octaves.size() < mostOctaves;
}

} // namespace

std::string ResultStore::str() const {
  json::Object byKey;
  for (const auto &[key, each] : totals)
    byKey[key] = each;
  json::Object state{{"version", stateVersion},
                     {"digests", digests},
                     {"totals", std::move(byKey)}};
  if (hasVersion1Digests)
    state["has_version_1_digests"] = true;
  if (!metricState.empty())
    state["metric_state"] = metricState;
  return llvm::formatv("{0}", json::Value(std::move(state)));
}

llvm::Expected<ResultStore> ResultStore::parse(StringRef text) {
  llvm::Expected<json::Value> state = json::parse(text);
  return state ? readState(*state) : state.takeError();
}

llvm::Expected<ResultStore> ResultStore::fromReport(StringRef text) {
  constexpr StringLiteral byteOrderMark = "\xEF\xBB\xBF";
  text.consume_front(byteOrderMark);
  llvm::Expected<json::Value> report = json::parse(text);
  if (!report)
    return createStringError("it is not JSON: " +
                             llvm::toString(report.takeError()));
  const json::Object *keys = report->getAsObject();
  if (!keys || !keys->get("state"))
    return createStringError("it has no key 'state'");
  llvm::Expected<ResultStore> store = readState(*keys->get("state"));
  if (store)
    for (const auto &[key, each] : store->totals)
      if (!llvm::all_of(each.ranges, hasValidExponents))
        return createStringError("the state of '" + key + "' is damaged");
  return store;
}

const Totals *ResultStore::find(const std::string &key) const {
  auto found = totals.find(key);
  return found == totals.end() ? nullptr : &found->second;
}

} // namespace rp
