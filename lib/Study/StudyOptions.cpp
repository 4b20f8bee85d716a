// What a study is asked to do, from a front end's options.

#include "Core/Metrics/Metrics.h"
#include "Sweep/Verdict.h"

using namespace mlir;
using llvm::createStringError;

namespace rp {

namespace {

/// The grid varies the unit that `--accumulate` gives. Without one, what a
/// recipe leaves in f32 is left alone.
llvm::Error addGridOfUnits(const Settings &settings, StudyOptions &options) {
  TensorCore core;
  if (llvm::Error error =
          TensorCore::parse(!options.accumulate.empty() ? options.accumulate
                            : options.base.rules.empty()
                                ? "unit+terms=32+fraction=0"
                                : "unit+terms=32+fraction=0+no_tf32")
              .moveInto(core))
    return error;
  options.accumulate.clear();
  options.fractionBits = settings.fraction;
  options.promotions = settings.promote;
  if (options.fractionBits.size() * options.promotions.size() > 4096)
    return createStringError("a grid has at most 4096 tensor cores");
  core.isFast = false;
  for (int promote : options.promotions)
    for (int bits : options.fractionBits) {
      core.fraction = bits;
      core.mantissa = std::clamp(bits, 0, Unit::maxMantissa);
      core.promote = promote;
      if (llvm::Error error = TensorCore::parse(core.str()).takeError())
        return error;
      options.accumulators.emplace_back(core);
    }
  return llvm::Error::success();
}

llvm::Error addAccumulatorTrials(const Settings &settings,
                                 StudyOptions &options) {
  if (options.recipes.size() > 1 || !options.formats.empty() ||
      !options.exponentBits.empty() || options.search || options.sensitivity)
    return createStringError(
        "accumulators are tried on one recipe at most, and "
        "with no formats, search or sensitivity");
  if (!options.recipes.empty())
    options.base = options.recipes.front();
  options.recipes.clear();
  for (const std::string &name : settings.accumulators) {
    llvm::Expected<Accumulator> accumulator = Accumulator::parse(name);
    if (!accumulator)
      return accumulator.takeError();
    options.accumulators.push_back(*accumulator);
  }
  return settings.isGiven("fraction") || settings.isGiven("promote")
             ? addGridOfUnits(settings, options)
             : llvm::Error::success();
}

} // namespace

llvm::Error check(const StudyOptions &options) {
  constexpr size_t mostChoices = 100;
  if (!(options.tolerance >= 0 && std::isfinite(options.tolerance)))
    return createStringError("a tolerance is a relative error, 0 or more");
  for (auto [kind, widths, limits] :
       {std::tuple{"exponent", &options.exponentBits, exponentLimits},
        {"mantissa", &options.mantissaBits, mantissaLimits}})
    for (int bits : *widths)
      if (bits < limits.first || bits > limits.second)
        return createStringError(
            Twine("the grid's ") + kind + " has from " + Twine(limits.first) +
            " to " + Twine(limits.second) + " bits, not " + Twine(bits));
  if (int shift = options.names.labelShift.value_or(0); shift < 0 || shift > 1)
    return createStringError("--label-shift is 0 or 1, not " + Twine(shift));
  if ((options.names.labelShift || !options.names.labels.empty()) &&
      options.metric != Metric::Perplexity)
    return createStringError(
        "--label-name and --label-shift are for the metric perplexity");
  if (!options.choices.empty() && !options.search)
    return createStringError(
        "choices are for a search, so they need its tolerance in --search");
  if (options.choices.size() > mostChoices)
    return createStringError("a search takes at most " + Twine(mostChoices) +
                             " choices");
  if (!options.carry.empty() && (options.search || options.sensitivity))
    return createStringError("--carry compares formats and recipes; for "
                             "--search or --sensitivity, study single steps");
  return llvm::Error::success();
}

llvm::Expected<StudyOptions> StudyOptions::from(const Settings &settings) {
  StudyOptions options{settings.entry, settings.roundAt};
  bool triesSums = !settings.accumulators.empty() ||
                   settings.isGiven("fraction") || settings.isGiven("promote");
  if ((!triesSums && settings.formats.empty() &&
       settings.recipe.items.empty() && settings.choices.items.empty()) ||
      settings.isGiven("exponent") || settings.isGiven("mantissa")) {
    options.exponentBits = settings.exponent;
    options.mantissaBits = settings.mantissa;
  }
  for (const std::string &name : settings.formats)
    if (llvm::Error error =
            Format::parse(name).moveInto(options.formats.emplace_back()))
      return error;
  for (auto [sources, recipes] : {std::pair{&settings.recipe, &options.recipes},
                                  {&settings.choices, &options.choices}})
    for (const std::string &source : sources->items)
      if (llvm::Error error =
              Recipe::load(source).moveInto(recipes->emplace_back()))
        return error;
  options.weightArgnums = settings.weightArgnums;
  options.weightArgnames = settings.weightArgnames;
  if (settings.isGiven("sensitivity"))
    if (llvm::Error error =
            Format::parse(settings.sensitivity).moveInto(options.sensitivity))
      return error;
  if (llvm::Error error =
          Format::parse(options.sensitivity && !settings.isGiven("profile")
                            ? settings.sensitivity
                            : settings.profile)
              .moveInto(options.profile))
    return error;
  if (settings.isGiven("metric"))
    if (llvm::Error error =
            parseMetric(settings.metric).moveInto(options.metric))
      return error;
  options.carry = settings.carry;
  options.names = BatchNames::from(settings);
  if (settings.isGiven("search") && settings.isGiven("tolerance") &&
      settings.search != settings.tolerance)
    return createStringError(
        "--search is the tolerance too, so leave out --tolerance");
  options.search = settings.isGiven("search");
  options.tolerance = options.search ? settings.search : settings.tolerance;
  options.accumulate = settings.accumulate;
  options.pipeline = settings.pipeline();
  if (triesSums)
    if (llvm::Error error = addAccumulatorTrials(settings, options))
      return error;
  if (llvm::Error error = check(options))
    return error;
  return options;
}

std::string StudyOptions::metricName() const {
  return metric == Metric::Custom && !customMetricName.empty()
             ? customMetricName
             : nameOf(metric).str();
}

} // namespace rp
