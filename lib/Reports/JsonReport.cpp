// A study or an explanation as JSON.

#include "rp/Reports/Reports.h"

#include "Presentation.h"

#include "llvm/Support/JSON.h"

using namespace mlir;

namespace json = llvm::json;

namespace rp {
namespace {

/// JSON has no infinity.
json::Value finite(double value) {
  return std::isfinite(value) ? json::Value(value) : nullptr;
}

json::Value finite(std::optional<double> value) {
  return finite(value.value_or(NAN));
}

template <typename Range, typename Convert>
json::Array arrayOf(const Range &items, Convert convert) {
  json::Array array;
  for (const auto &item : items)
    array.push_back(convert(item));
  return array;
}

json::Value text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

json::Value nameOf(const std::optional<Format> &format) {
  return format ? json::Value(format->str()) : nullptr;
}

json::Value metricValueOf(const MetricResult &metric) {
  return finite(metric.value);
}

json::Value referenceValueOf(const MetricResult &metric) {
  return finite(metric.reference);
}

json::Value intervalOf(const MetricResult &metric) {
  return metric.interval ? json::Value{finite(metric.interval->first),
                                       finite(metric.interval->second)}
                         : nullptr;
}

json::Value curveOf(const MetricResult &metric) {
  return arrayOf(metric.curve, [](double x) { return finite(x); });
}

/// Returns an object from each metric's name to its `figure`.
json::Object byMetric(const Difference &difference,
                      function_ref<json::Value(const MetricResult &)> figure) {
  json::Object figures;
  for (const MetricResult &metric : difference.metrics)
    figures[text(metric.name).getAsString()->str()] = figure(metric);
  return figures;
}

json::Object objectOf(const Difference &difference, json::Object others = {}) {
  others["error"] = finite(difference.error);
  others["max_abs_error"] = finite(difference.largestError);
  others["non_finite"] = difference.nonFinite;
  others["gave_up"] = difference.gaveUp;
  others["top1_agreement"] = difference.topAgreement;
  others["outputs"] = arrayOf(difference.outputs, [](const OutputError &each) {
    return json::Object{{"output", each.number},
                        {"name", text(each.name)},
                        {"error", finite(each.error)},
                        {"updates", each.updates}};
  });
  const OutputError *worst = difference.worstOutput();
  others["worst_error"] = worst ? finite(worst->error) : nullptr;
  // An explanation has no verdict and no metrics.
  if (!difference.status)
    return others;
  others["verdict"] = rp::nameOf(*difference.status);
  others["metrics"] = byMetric(difference, metricValueOf);
  const MetricResult *metric = difference.metric();
  if (!metric)
    return others;
  others["metric"] = metricValueOf(*metric);
  others["metric_interval"] = intervalOf(*metric);
  others["metric_intervals"] = byMetric(difference, intervalOf);
  others["batches_needed"] = difference.batchesNeeded;
  others["within_noise"] =
      metric->interval ? json::Value(metric->isNoise()) : nullptr;
  if (llvm::any_of(difference.metrics, [](const MetricResult &each) {
        return !each.byPosition.empty();
      }))
    others["by_position"] = byMetric(difference, [](const MetricResult &each) {
      return arrayOf(each.byPosition, [](double x) { return finite(x); });
    });
  if (!metric->curve.empty()) {
    others["curve"] = curveOf(*metric);
    others["curves"] = byMetric(difference, curveOf);
  }
  return others;
}

json::Object identityOf(const StudyResults &results, size_t number) {
  const SiteResult &site = results.sites[number];
  return json::Object{{"site", number},
                      {"op", site.op},
                      {"name", text(site.name)},
                      {"layer", text(site.layer)},
                      {"source", text(site.source)}};
}

json::Object objectOf(const RangeProfile &range, json::Object others) {
  auto share = [&](int64_t count) {
    return finite(static_cast<double>(count) /
                  static_cast<double>(range.values));
  };
  others["smallest"] = finite(range.smallest);
  others["largest"] = range.values ? finite(range.largest) : nullptr;
  others["overflow"] = share(range.overflowed);
  others["vanish"] = share(range.vanished);
  others["histogram"] = json::Object{{"first_exponent", range.firstOctave},
                                     {"counts", range.octaves}};
  return others;
}

json::Array arrayOf(ArrayRef<MaskResult> masks) {
  return arrayOf(masks, [](const MaskResult &mask) {
    return json::Object{{"value", finite(mask.value)},
                        {"name", text(mask.name)},
                        {"source", text(mask.source)}};
  });
}

json::Array sitesOf(const StudyResults &results) {
  json::Array sites;
  ArrayRef<Format> chosen = chosenFormats(results);
  for (auto [number, site] : llvm::enumerate(results.sites)) {
    json::Object entry = objectOf(site.range, identityOf(results, number));
    entry["elements"] = site.elements;
    entry["format"] =
        number < chosen.size() ? json::Value(chosen[number].str()) : nullptr;
    sites.push_back(std::move(entry));
  }
  return sites;
}

json::Array layersOf(const StudyResults &results) {
  return arrayOf(results.layers, [&](const LayerNode &layer) {
    json::Object entry{{"layer", text(layer.name)},
                       {"sites", layer.sites},
                       {"children", layer.children}};
    return layer.alone ? objectOf(*layer.alone, std::move(entry))
                       : std::move(entry);
  });
}

json::Array generationsOf(const StudyResults &results) {
  return arrayOf(results.generations, [&](const Generation &generation) {
    json::Array candidates;
    for (auto [model, departure] :
         llvm::zip(results.options.models, generation.departures))
      candidates.push_back(json::Object{
          {"name", text(model.name)},
          {"departure", departure ? json::Value(departure->position) : nullptr},
          {"text", text(departure ? departure->shared + departure->own
                                  : generation.text)}});
    return json::Object{{"prompt", text(generation.prompt)},
                        {"text", text(generation.text)},
                        {"tokens", generation.tokens},
                        {"candidates", std::move(candidates)}};
  });
}

json::Value searchOf(const SearchResult &search) {
  json::Object entry = objectOf(
      search.difference, json::Object{{"mean_bits", search.meanBits},
                                      {"runs", search.runs},
                                      {"weight_bytes", search.weightBytes}});
  if (!search.layerSearch)
    return entry;
  const LayerSearchResult &found = *search.layerSearch;
  std::string recipe;
  llvm::raw_string_ostream os(recipe);
  found.recipe.print(os);
  entry["recipe"] = text(recipe);
  entry["bits_per_weight"] = finite(found.bitsPerWeight);
  entry["layers"] = arrayOf(found.layers, [](const LayerChoice &layer) {
    return json::Object{
        {"layer", text(layer.layer)},
        {"choice", layer.choice.empty() ? nullptr : text(layer.choice)},
        {"elements", layer.elements},
        {"bits", layer.bits},
        {"sensitivity", finite(layer.sensitivity)},
        {"cheapest_choice", text(layer.cheapestChoice)}};
  });
  entry["sensitivity_measure"] = text(found.sensitivityMeasure);
  entry["sensitivity_estimated"] = found.ranking != RankingMethod::Alone;
  entry["ranking"] = found.ranking == RankingMethod::Alone ? "alone"
                     : found.ranking == RankingMethod::Gradients
                         ? "gradients"
                         : "rows and columns";
  entry["curve"] = arrayOf(found.curve, [](const CurvePoint &point) {
    return json::Object{{"bits", point.bits},
                        {"weight_bytes", point.weightBytes},
                        {"estimate", finite(point.error)}};
  });
  entry["held_out"] =
      found.heldOut
          ? json::Value(objectOf(
                *found.heldOut,
                json::Object{{"batches", found.heldOutBatches},
                             {"widened", found.wasWidened},
                             {"reference_metric",
                              found.heldOut->metric()
                                  ? referenceValueOf(*found.heldOut->metric())
                                  : nullptr},
                             {"reference_metrics",
                              byMetric(*found.heldOut, referenceValueOf)}}))
          : nullptr;
  entry["compressed_tensors"] =
      found.configuration.empty()
          ? nullptr
          : llvm::cantFail(json::parse(found.configuration));
  return entry;
}

json::Object objectOf(const OpPlace &place) {
  return json::Object{{"op", place.op},
                      {"name", text(place.name)},
                      {"layer", text(place.layer)},
                      {"source", text(place.source)}};
}

json::Value valueOf(const std::optional<NonFinite> &found) {
  if (!found)
    return nullptr;
  // Here the reader needs to tell `inf`, `-inf` and `nan` apart.
  auto number = [](double x) {
    return std::isfinite(x)
               ? json::Value(x)
               : json::Value(std::isnan(x) ? "nan" : numberText(x));
  };
  json::Object entry = objectOf(found->place);
  entry["cause"] = text(found->cause);
  entry["index"] = found->index;
  entry["result"] = number(found->result.value);
  entry["reference_result"] = number(found->result.reference);
  entry["values"] = arrayOf(found->operands,
                            [&](ValuePair each) { return number(each.value); });
  entry["reference_values"] = arrayOf(
      found->operands, [&](ValuePair each) { return number(each.reference); });
  entry["largest"] = finite(found->largest);
  return entry;
}

json::Value valueOf(const std::optional<HiddenDamage> &damage) {
  if (!damage)
    return nullptr;
  json::Object entry = objectOf(damage->place);
  entry["result"] = damage->result.value;
  entry["reference_result"] = damage->result.reference;
  return entry;
}

json::Array namesOf(ArrayRef<std::string> layers) {
  return arrayOf(layers, text);
}

/// `cost` may be null.
json::Object withCost(json::Object entry, const LayerCost *cost) {
  entry["kl"] = cost ? finite(cost->divergence) : nullptr;
  entry["output_error"] = cost ? finite(cost->error) : nullptr;
  return entry;
}

json::Array findingsOf(const Explanation &explanation) {
  return arrayOf(
      llvm::concat<const Finding>(explanation.faults, explanation.findings),
      [](const Finding &finding) {
        json::Object entry = objectOf(finding.place);
        entry["kind"] = finding.kind;
        entry["text"] = text(finding.text);
        entry["fused_layers"] = namesOf(finding.fused);
        return entry;
      });
}

json::Object objectOf(const LayerExplanation &layer) {
  auto channels = [](ArrayRef<OutlierChannel> outliers) {
    return arrayOf(outliers, std::mem_fn(&OutlierChannel::channel));
  };
  return objectOf(
      layer.range,
      json::Object{
          {"layer", text(layer.layer)},
          {"error", finite(layer.error)},
          {"own_error", finite(layer.ownError)},
          {"op", layer.worstOp ? text(layer.worstOp->op) : nullptr},
          {"source", layer.worstOp ? text(layer.worstOp->source) : nullptr},
          {"format", nameOf(layer.format)},
          {"outlier_channels", channels(layer.outliers)},
          {"input_outlier_channels", channels(layer.inputOutliers)}});
}

} // namespace

void printJson(raw_ostream &os, const Explanation &explanation,
               StringRef title) {
  const LayerExplanation *worst = explanation.worstLayer();
  const std::optional<LogProbabilityGap> &gap = explanation.logProbabilityGap;
  std::vector<std::string> sentences = faultsOf(explanation);
  llvm::append_range(sentences, summaryOf(explanation));
  json::Object report{
      {"version", studyJsonVersion},
      {"program", text(title)},
      {"layers", arrayOf(explanation.layers,
                         [&](const LayerExplanation &layer) {
                           return withCost(objectOf(layer),
                                           explanation.costOf(layer.layer));
                         })},
      {"ranking", arrayOf(explanation.ranking,
                          [](const LayerCost &cost) {
                            return withCost(
                                json::Object{{"layer", text(cost.layer)},
                                             {"measured_with",
                                              namesOf(cost.measuredWith)}},
                                &cost);
                          })},
      {"unranked", namesOf(explanation.unranked)},
      {"worst_layer", worst ? text(worst->layer) : nullptr},
      {"first_non_finite", valueOf(explanation.firstNonFinite)},
      {"first_nan", valueOf(explanation.firstNaN)},
      {"hidden_damage", valueOf(explanation.hiddenDamage)},
      {"reference_is_finite", explanation.isReferenceFinite},
      {"kl", finite(explanation.divergence)},
      {"perplexity_rise", finite(explanation.perplexityRise())},
      {"log_probability_gap",
       gap ? json::Value(json::Object{
                 {"tokens", gap->tokens},
                 {"mean", finite(gap->mean)},
                 {"mean_magnitude", finite(gap->meanMagnitude)},
                 {"largest_magnitude", finite(gap->largestMagnitude)}})
           : nullptr},
      {"settings", arrayOf(explanation.settings,
                           [](const SettingDifference &each) {
                             return json::Object{
                                 {"setting", each.setting},
                                 {"place", each.place},
                                 {"reference", namesOf(each.ofReference)},
                                 {"model", namesOf(each.ofModel)},
                                 {"layers", namesOf(each.layers)},
                                 {"share", finite(each.share)},
                                 {"alone", finite(each.alone)},
                                 {"without", finite(each.without)}};
                           })},
      {"findings", findingsOf(explanation)},
      {"masks", arrayOf(explanation.masks)},
      {"text", text(llvm::join(sentences, " "))}};
  json::OStream(os, 2).value(
      objectOf(explanation.difference, std::move(report)));
  os << '\n';
}

void printJson(raw_ostream &os, const StudyResults &results, StringRef title) {
  json::Array formats, ranking;
  for (const FormatResult &result : results.formats)
    formats.push_back(objectOf(
        result.difference, json::Object{{"name", result.format.str()},
                                        {"format", result.format.str()},
                                        {"bits", bitsPerValue(result.format)},
                                        {"weight_bytes", result.weightBytes}}));
  for (const ModelResult &result : results.models)
    formats.push_back(
        objectOf(result.difference,
                 json::Object{{"name", text(result.name)},
                              {"bits_per_weight", finite(result.bitsPerWeight)},
                              {"weight_bytes", result.weightBytes}}));
  for (const RecipeResult &result : results.recipes)
    formats.push_back(
        objectOf(result.difference,
                 json::Object{{"name", text(result.name)},
                              {"format", text(result.name)},
                              {"bits", result.bits},
                              {"bits_per_weight", finite(result.bitsPerWeight)},
                              {"weight_bytes", result.weightBytes}}));
  for (size_t number : results.ranking())
    ranking.push_back(
        objectOf(*results.sites[number].alone, identityOf(results, number)));
  const Verdict &verdict = results.verdict;
  ArrayRef<Metric> metrics = results.options.objective.metrics;
  const MetricResult *reference = results.reference.metric();
  const auto &ranges = results.options.ranges;
  const auto &sensitivity = results.options.sensitivity;
  const std::optional<SearchResult> &search = results.search;
  json::Object report{
      {"version", studyJsonVersion},
      {"program", text(title)},
      {"round_at", text(results.options.program.sites)},
      {"tolerance", results.options.objective.tolerance},
      {"interrupted", results.interrupted},
      {"results", std::move(formats)},
      {"verdict",
       json::Object{{"narrowest", nameOf(verdict.narrowest)},
                    {"limit", verdict.limit.empty() ? json::Value(nullptr)
                                                    : verdict.limit},
                    {"exponent_bits", verdict.exponentBits},
                    {"mantissa_bits", verdict.mantissaBits},
                    {"exponent_cliff", verdict.exponentCliff},
                    {"mantissa_cliff", verdict.mantissaCliff},
                    {"text", text(llvm::join(verdict.sentences, " "))}}},
      {"profile_format", ranges ? json::Value(ranges->format.str()) : nullptr},
      {"sites", sitesOf(results)},
      {"sensitivity_format",
       sensitivity ? json::Value(sensitivity->format.str()) : nullptr},
      {"sensitivity", std::move(ranking)},
      {"search", search ? searchOf(*search) : nullptr},
      {"batches", results.batches},
      {"metric", metrics.empty() ? nullptr : text(metrics.front().name)},
      {"metric_names",
       arrayOf(metrics, [](const Metric &each) { return text(each.name); })},
      {"reference_metric", reference ? metricValueOf(*reference) : nullptr},
      {"reference_metrics", byMetric(results.reference, metricValueOf)},
      {"reference_weight_bytes", results.referenceWeightBytes},
      {"layers", layersOf(results)},
      {"masks", arrayOf(results.masks)}};
  report["accumulators"] =
      arrayOf(results.accumulators, [](const AccumulatorResult &result) {
        const TensorCore *core = result.accumulator.core();
        return objectOf(
            result.difference,
            json::Object{{"accumulator", result.accumulator.str()},
                         {"fraction", core ? core->fraction : std::nullopt},
                         {"promote", core ? core->promote : std::nullopt}});
      });
  json::Array needed;
  for (auto [promote, bits] : llvm::zip(
           results.options.accumulatorSweep.promotions, verdict.fractionBits))
    needed.push_back(json::Object{{"promote", promote}, {"fraction", bits}});
  report["fraction_needed"] = std::move(needed);
  if (results.options.objective.scoresGenerations)
    report["generations"] = generationsOf(results);
  if (reference && !reference->curve.empty()) {
    report["reference_curve"] = curveOf(*reference);
    report["reference_curves"] = byMetric(results.reference, curveOf);
  }
  if (std::optional<json::Value> state =
          llvm::expectedToOptional(json::parse(results.state)))
    report["state"] = std::move(*state);
  json::OStream(os, 2).value(std::move(report));
  os << '\n';
}

} // namespace rp
