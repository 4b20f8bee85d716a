// Translates a front end's flags or keywords into the options of a study.

#include "rp/Study/StudyOptions.h"

#include "rp/Study/Measurements.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using llvm::createStringError;

namespace rp {
namespace {

llvm::Error loadRecipes(ArrayRef<std::string> sources,
                        std::vector<Recipe> &recipes) {
  for (const std::string &source : sources)
    if (llvm::Error error =
            Recipe::load(source).moveInto(recipes.emplace_back()))
      return error;
  return llvm::Error::success();
}

bool asksForTensorCoreGrid(const Settings &settings) {
  return settings.isGiven("fraction") || settings.isGiven("promote");
}

bool asksForAccumulators(const Settings &settings) {
  return !settings.accumulators.empty() || asksForTensorCoreGrid(settings);
}

/// The grid is swept if its widths are given, or if nothing else is.
llvm::Error readFormats(const Settings &settings, StudyOptions &options) {
  FormatSweep &sweep = options.formatSweep;
  bool asksForOthers =
      !options.models.empty() || asksForAccumulators(settings) ||
      !settings.formats.empty() || !settings.recipe.items.empty() ||
      !settings.choices.items.empty();
  if (!asksForOthers || settings.isGiven("exponent") ||
      settings.isGiven("mantissa")) {
    sweep.exponentBits = settings.exponent;
    sweep.mantissaBits = settings.mantissa;
  }
  for (const std::string &name : settings.formats)
    if (llvm::Error error =
            Format::parse(name).moveInto(sweep.named.emplace_back()))
      return error;
  return llvm::Error::success();
}

llvm::Error readFormat(StringRef option, StringRef text, Format &format) {
  if (llvm::Error error = Format::parse(text).moveInto(format))
    return createStringError("the option '" + option + "' takes a format: " +
                             llvm::toString(std::move(error)));
  return llvm::Error::success();
}

/// A format can fail for its range, so a study that tries formats records the
/// ranges unasked. Without `--profile`, they are checked against the format of
/// `--sensitivity`, or else against the default.
llvm::Error readAnalyses(const Settings &settings, StudyOptions &options) {
  if (settings.isGiven("sensitivity"))
    if (llvm::Error error = readFormat("sensitivity", settings.sensitivity,
                                       options.sensitivity.emplace().format))
      return error;
  const FormatSweep &formats = options.formatSweep;
  bool isAsked = settings.isGiven("profile") || options.sensitivity;
  if (!isAsked && formats.gridSize() == 0 && formats.named.empty())
    return llvm::Error::success();
  RangeAnalysis &ranges = options.ranges.emplace();
  if (llvm::Error error =
          readFormat("profile",
                     options.sensitivity && !settings.isGiven("profile")
                         ? settings.sensitivity
                         : settings.profile,
                     ranges.format))
    return error;
  ranges.showsLosses = isAsked || formats.gridSize() > 0 ||
                       llvm::is_contained(formats.named, ranges.format);
  return llvm::Error::success();
}

/// The value of `--search` is the tolerance.
llvm::Error readObjective(const Settings &settings, Objective &objective) {
  if (settings.isGiven("metric") && settings.metrics.empty())
    return createStringError(
        "the list of metrics is empty; name at least one, or leave it out");
  for (const std::string &name : settings.metrics)
    if (llvm::Error error =
            Metric::parse(name).moveInto(objective.metrics.emplace_back()))
      return error;
  objective.defaultsToLoss = !settings.carry.empty();
  if (settings.isGiven("search") && settings.isGiven("tolerance") &&
      settings.search != settings.tolerance)
    return createStringError(
        "the option 'search' sets the tolerance too, so leave out the option "
        "'tolerance'");
  objective.tolerance =
      settings.isGiven("search") ? settings.search : settings.tolerance;
  return llvm::Error::success();
}

/// `--search` is a search by layer if there are choices, and else one by site.
llvm::Error readSearch(const Settings &settings, StudyOptions &options) {
  LayerSearch byLayer;
  if (llvm::Error error = loadRecipes(settings.choices.items, byLayer.choices))
    return error;
  if (settings.isGiven("bits"))
    byLayer.bits = settings.bits;
  if (settings.isGiven("weight-bytes"))
    byLayer.weightBytes = settings.weightBytes;
  if (byLayer.hasBudget() && settings.isGiven("search"))
    return createStringError("a search takes a tolerance or a budget, but not "
                             "both; with a budget, the "
                             "option 'tolerance' sets the verdict's bound");
  if (!byLayer.choices.empty() && !byLayer.hasBudget() &&
      !settings.isGiven("search"))
    return createStringError(
        "choices are for a search, so give its tolerance, as in --search=0.01 "
        "(in Python, search=0.01), or its budget, as in --bits=5");
  if (!byLayer.choices.empty() || byLayer.hasBudget())
    options.search = std::move(byLayer);
  else if (settings.isGiven("search"))
    options.search = SiteSearch();
  return llvm::Error::success();
}

/// Here `--accumulate` names the tensor core that the grid varies, and the
/// reference does not use it. The default core does not round the operands that
/// a recipe leaves in f32.
llvm::Error readTensorCoreGrid(const Settings &settings,
                               StudyOptions &options) {
  constexpr size_t mostCells = 4096;
  AccumulatorSweep &sweep = options.accumulatorSweep;
  std::string core = std::exchange(options.program.accumulate, "");
  if (core.empty())
    core = options.program.baseRecipe.rules.empty()
               ? "unit+terms=32+fraction=0"
               : "unit+terms=32+fraction=0+no_tf32";
  if (llvm::Error error = TensorCore::parse(core).moveInto(sweep.gridCore))
    return error;
  sweep.fractionBits = settings.fraction;
  sweep.promotions = settings.promote;
  if (sweep.fractionBits.size() * sweep.promotions.size() > mostCells)
    return createStringError("a grid has at most " + Twine(mostCells) +
                             " tensor cores");
  return llvm::Error::success();
}

/// When accumulators are compared, `--recipe` is not a candidate. It rounds
/// every run, so that the runs differ only in their sums.
llvm::Error readAccumulators(const Settings &settings, StudyOptions &options) {
  if (!asksForAccumulators(settings))
    return llvm::Error::success();
  std::vector<Recipe> recipes = std::exchange(options.recipeSweep.recipes, {});
  const FormatSweep &formats = options.formatSweep;
  if (recipes.size() > 1 || !formats.named.empty() ||
      !formats.exponentBits.empty() || options.hasSearch() ||
      options.sensitivity)
    return createStringError("a sweep of accumulators takes one recipe at "
                             "most, and no formats, search or sensitivity");
  if (!recipes.empty())
    options.program.baseRecipe = recipes.front();
  for (const std::string &name : settings.accumulators) {
    llvm::Expected<Accumulator> accumulator = Accumulator::parse(name);
    if (!accumulator)
      return accumulator.takeError();
    options.accumulatorSweep.named.push_back(*accumulator);
  }
  return asksForTensorCoreGrid(settings) ? readTensorCoreGrid(settings, options)
                                         : llvm::Error::success();
}

} // namespace

llvm::Expected<ProgramOptions>
ProgramOptions::ofModel(const Settings &settings) {
  ProgramOptions options{.entry = settings.entry,
                         .weightArgnums = settings.weightArgnums,
                         .weightArgnames = settings.weightArgnames,
                         .pipeline = settings.pipeline()};
  // Freezing changes no result, and would keep a second copy of the weights.
  options.pipeline.frozen = false;
  if (llvm::Error error = settings.rounding().parse(options.baseRecipe,
                                                    options.baseAccumulator))
    return error;
  return options;
}

llvm::Expected<StudyOptions>
StudyOptions::from(const Settings &settings,
                   std::vector<ComparedModel> models) {
  StudyOptions options;
  options.models = std::move(models);
  options.program = {.entry = settings.entry,
                     .sites = settings.roundAt,
                     .weightArgnums = settings.weightArgnums,
                     .weightArgnames = settings.weightArgnames,
                     .accumulate = settings.accumulate,
                     .attention = settings.rounding().attention,
                     .pipeline = settings.pipeline()};
  options.data = {BatchNames::from(settings), settings.carry};
  if (llvm::Error error = readFormats(settings, options))
    return error;
  if (llvm::Error error =
          loadRecipes(settings.recipe.items, options.recipeSweep.recipes))
    return error;
  if (llvm::Error error = readObjective(settings, options.objective))
    return error;
  // The accumulators come last, since they conflict with the other questions.
  for (auto read : {readSearch, readAnalyses, readAccumulators})
    if (llvm::Error error = read(settings, options))
      return error;
  if (llvm::Error error = options.validate())
    return error;
  return options;
}

llvm::Error StudyOptions::validate() const {
  constexpr size_t mostChoices = 100;
  if (!(objective.tolerance >= 0 && std::isfinite(objective.tolerance)))
    return createStringError("a tolerance is a relative error, 0 or more");
  llvm::StringSet<> names;
  for (const Metric &metric : objective.metrics)
    if (!names.insert(metric.name).second)
      return createStringError("two metrics are named '" + metric.name +
                               "', but each needs a name of its own");
  for (auto [kind, widths, limits] :
       {std::tuple{"exponent", &formatSweep.exponentBits, exponentLimits},
        {"mantissa", &formatSweep.mantissaBits, mantissaLimits}})
    for (int bits : *widths)
      if (bits < limits.first || bits > limits.second)
        return createStringError(
            Twine("the grid's ") + kind + " has from " + Twine(limits.first) +
            " to " + Twine(limits.second) + " bits, not " + Twine(bits));
  for (const TensorCore &core : accumulatorSweep.grid())
    if (llvm::Error error = TensorCore::parse(core.str()).takeError())
      return error;
  if (int shift = data.names.labelShift.value_or(0); shift < 0 || shift > 1)
    return createStringError("the label shift is 0 or 1, not " + Twine(shift));
  if ((data.names.labelShift || !data.names.labels.empty()) &&
      !objective.measures(Metric::Perplexity))
    return createStringError(
        "a label name and a label shift apply only to the metric perplexity");
  if (layerChoices().size() > mostChoices)
    return createStringError("a search takes at most " + Twine(mostChoices) +
                             " choices");
  if (std::holds_alternative<LayerSearch>(search) && layerChoices().empty())
    return createStringError("a search by layer needs at least one choice");
  if (const auto *byLayer = std::get_if<LayerSearch>(&search))
    for (std::optional<double> budget : {byLayer->bits, byLayer->weightBytes})
      if (budget && !(*budget > 0 && std::isfinite(*budget)))
        return createStringError("a budget is a positive number, not " +
                                 numberText(*budget));
  if (llvm::any_of(layerChoices(), std::mem_fn(&Recipe::hasKernels)))
    return createStringError("a search does not choose attention kernels; give "
                             "the kernel as the option 'attention'");
  if (!models.empty() && !data.carry.empty())
    return createStringError("a comparison of models cannot carry state");
  if (accumulatorSweep.empty() && program.isRounded() &&
      !recipeSweep.recipes.empty())
    return createStringError(
        "the reference has roundings of its own, so recipes would round it "
        "twice; give each recipe as a candidate, made by rp.jit");
  if (!data.carry.empty() && (hasSearch() || sensitivity))
    return createStringError(
        "the option 'carry' cannot be combined with 'search' or "
        "'sensitivity'; to use those, study single steps");
  return llvm::Error::success();
}

bool StudyOptions::searchesByTolerance() const {
  const auto *byLayer = std::get_if<LayerSearch>(&search);
  return byLayer ? !byLayer->hasBudget() : hasSearch();
}

ArrayRef<Recipe> StudyOptions::layerChoices() const {
  const auto *byLayer = std::get_if<LayerSearch>(&search);
  return byLayer ? ArrayRef(byLayer->choices) : ArrayRef<Recipe>();
}

std::vector<Recipe> StudyOptions::allRecipes() const {
  std::vector<Recipe> all = recipeSweep.recipes;
  llvm::append_range(all, layerChoices());
  return all;
}

std::vector<TensorCore> AccumulatorSweep::grid() const {
  std::vector<TensorCore> cores;
  for (int promote : promotions)
    for (int bits : fractionBits) {
      TensorCore &core = cores.emplace_back(gridCore);
      core.isFast = false;
      core.fraction = bits;
      core.mantissa = std::clamp(bits, 0, Unit::maxMantissa);
      core.promote = promote;
    }
  return cores;
}

} // namespace rp
