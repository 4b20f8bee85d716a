// Computes static scales for a recipe from calibration batches.

#include "rp/Study/Calibration.h"

#include "../Core/Data/PaddingFlow.h"
#include "../Core/Programs/Preparation.h"
#include "Histogram.h"

#include "mlir/Parser/Parser.h"
#include "rp/Sites/Recipes.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Rewrites.h"
#include "llvm/Support/FormatVariadic.h"

#include <list>

using namespace mlir;

namespace rp {
namespace {

/// Group scales need no calibration, since deployed models compute them at run
/// time too.
bool needsCalibration(const Format &format) {
  return llvm::is_contained({Scaling::Tensor, Scaling::Row, Scaling::NVFP4},
                            format.scaling) &&
         !format.scale.isFixed();
}

/// Removes the static scales of an earlier calibration, which stand in rules
/// for single sites.
Recipe uncalibrated(Recipe recipe) {
  for (Recipe::Rule &rule : recipe.rules)
    if (StringRef(rule.at).starts_with("site:") && rule.round && *rule.round)
      (*rule.round)->scale.amax.reset(), (*rule.round)->scale.range.reset();
  return recipe;
}

/// The least and the greatest value that are not clipped.
using Range = std::array<double, 2>;

/// Computes the squared error of rounding a histogram's values after clipping
/// them to a range. The range's ends are rounded in the same tensor, so that
/// they determine the scale.
class RoundingError {
public:
  LogicalResult compile(Format format, MLIRContext *context) {
    format.scaling = Scaling::Tensor;
    if (format.isStochastic())
      format.mode = RoundingMode::NearestEven;
    context->loadDialect<RPDialect, func::FuncDialect>();
    type = RankedTensorType::get({chunk + 2}, Float64Type::get(context));
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
        llvm::formatv("func.func @main(%x: {0}) -> {0} {{ return %x : {0} }",
                      type)
            .str(),
        context);
    if (succeeded(applyRoundings(*module, {.format = format.str()})))
      executable = Executable::compile(*module, "main", {});
    return success(executable != nullptr);
  }

  double of(ArrayRef<Histogram::Bin> bins, Range range) const {
    std::vector<double> values(chunk + 2), rounded(chunk + 2);
    llvm::copy(range, values.begin() + chunk);
    double sum = 0;
    for (; !bins.empty();
         bins = bins.drop_front(std::min<size_t>(chunk, bins.size()))) {
      for (auto [value, bin] : llvm::zip(values, bins.take_front(chunk)))
        value = std::clamp(middleOf(bin), range[0], range[1]);
      // A program without checks cannot fail.
      (void)executable->run(
          ArrayView{type, reinterpret_cast<char *>(values.data())},
          ArrayView{type, reinterpret_cast<char *>(rounded.data())});
      for (auto [value, bin] : llvm::zip(rounded, bins.take_front(chunk)))
        sum +=
            static_cast<double>(bin.count) * std::pow(value - middleOf(bin), 2);
    }
    return sum;
  }

  std::unique_ptr<Executable> executable;

private:
  static constexpr int64_t chunk = 2048;
  static double middleOf(const Histogram::Bin &bin) {
    return (bin.low + bin.high) / 2;
  }

  RankedTensorType type;
};

/// Finds the range with the least squared error. It shrinks both ends together
/// if the range is symmetric, and otherwise each in turn, in steps of 3% down
/// to 1/256.
Range leastSquares(const Histogram &values, Range whole, bool isSymmetric,
                   const RoundingError &error) {
  constexpr int stepsPerOctave = 24, octaves = 8;
  std::vector<Histogram::Bin> bins = values.bins(/*ofMagnitudes=*/false);
  Range best = whole;
  double least = error.of(bins, best);
  for (int end : ArrayRef({1, 0, 1}).take_front(isSymmetric ? 1 : 3).vec())
    for (int step = 0; step <= stepsPerOctave * octaves; ++step) {
      Range tried = best;
      tried[end] = static_cast<float>(
          whole[end] * std::exp2(-static_cast<double>(step) / stepsPerOctave));
      if (isSymmetric)
        tried[0] = -tried[1];
      if (double found = error.of(bins, tried); found < least) {
        least = found;
        best = tried;
      }
    }
  return best;
}

Range percentileRange(const Histogram &values, double share, bool isSymmetric) {
  auto at = [&](double place) -> double {
    return static_cast<float>(values.quantile(place, isSymmetric));
  };
  if (isSymmetric)
    return {-at(share), at(share)};
  return {std::min(at(1 - share), 0.0), std::max(at(share), 0.0)};
}

Format withRange(Format format, Range range) {
  if (format.scaling == Scaling::Row)
    format.scaling = Scaling::Tensor;
  if (format.scale.hasZeroPoint)
    format.scale.range = {range[0], range[1]};
  else
    format.scale.amax = range[1];
  return format;
}

/// Keeps a histogram for each site, and no batches. Each batch shape has its
/// own program, and the programs' sites are matched by name.
class Calibration {
public:
  Calibration(Batches &batches, const Recipe &recipe, const Settings &settings)
      : batches(batches), original(recipe), recipe(uncalibrated(recipe)),
        settings(settings), names(BatchNames::from(settings)) {}

  llvm::Error choose(const CalibrationOptions &options);
  LogicalResult observe(function_ref<bool()> isInterrupted);
  FailureOr<Recipe> finish() const;

private:
  enum class Method { Largest, Percentile, LeastSquares };
  struct Observed {
    std::string at;
    Format format;
    Histogram values;
  };
  /// The unrounded program, with an observer at each site.
  struct Probe {
    int64_t shape;
    OwningOpRef<ModuleOp> module;
    std::string layout = "";
    std::unique_ptr<Executable> executable = nullptr;
    /// For each of the program's sites, its position in `observed`.
    std::vector<size_t> sites = {};
  };

  /// Returns the probe for the current batch's shape, or null after an error.
  Probe *findProbe();
  LogicalResult compile(Probe &probe, const Padding &padding);

  Batches &batches;
  Recipe original, recipe;
  const Settings &settings;
  BatchNames names;
  Method method = Method::Largest;
  double percentile = 99.99;
  /// The most recently used comes first.
  std::list<Probe> probes;
  std::vector<Observed> observed;
  llvm::StringMap<size_t> numbers;
};

llvm::Error Calibration::choose(const CalibrationOptions &options) {
  // In the order of `Method`.
  constexpr StringLiteral methods[] = {"max", "percentile", "mse"};
  std::string name =
      options.method.value_or(options.percentile ? "percentile" : "max");
  const auto *found = llvm::find(methods, StringRef(name).lower());
  if (found == std::end(methods))
    return llvm::createStringError(
        "unknown method '" + name +
        "'; the methods are max, percentile and mse");
  method = static_cast<Method>(found - methods);
  percentile = options.percentile.value_or(percentile);
  if (!(percentile > 50 && percentile <= 100))
    return llvm::createStringError(llvm::formatv(
        "a percentile must be above 50 and at most 100, not {0}", percentile));
  if (options.percentile && method != Method::Percentile)
    return llvm::createStringError("the method '" + name +
                                   "' takes no percentile");
  return llvm::Error::success();
}

Calibration::Probe *Calibration::findProbe() {
  constexpr size_t mostProbes = 8;
  FailureOr<int64_t> shape = batches.shape();
  if (failed(shape))
    return nullptr;
  if (auto known = std::ranges::find(probes, *shape, &Probe::shape);
      known != probes.end()) {
    probes.splice(probes.begin(), probes, known);
    return &probes.front();
  }
  if (probes.size() == mostProbes)
    probes.pop_back();
  OwningOpRef<ModuleOp> module = batches.program();
  if (!module || failed(inlineCalls(*module)) ||
      failed(markWeights(*module, settings.weightArgnums,
                         settings.weightArgnames)))
    return nullptr;
  return &probes.emplace_front(Probe{*shape, std::move(module)});
}

LogicalResult Calibration::compile(Probe &probe, const Padding &padding) {
  OwningOpRef<ModuleOp> module = probe.module->clone();
  FailureOr<std::vector<VaryingSite>> varying =
      findVaryingSites(*module, recipe);
  if (failed(varying))
    return failure();
  probe.sites.clear();
  SmallVector<Site> sites;
  for (const auto &[site, format, at] : *varying) {
    if (!needsCalibration(format) || isInScalarRegion(site.op))
      continue;
    auto [entry, isNew] = numbers.try_emplace(at, observed.size());
    if (isNew)
      observed.push_back({at, format, {}});
    probe.sites.push_back(entry->second);
    sites.push_back(site);
  }
  auto function = module->lookupSymbol<func::FuncOp>(settings.entry);
  PaddingFlow flow;
  flow.addAll(function, padding);
  roundAt(sites, [&](TensorBuilder &b, size_t site, Value x) {
    Value wide = elementOf(x).isF64() ? x : b.convert(x, b.getF32Type());
    if (sites[site].cacheDims &&
        isa_and_present<TransposeOp>(x.getDefiningOp()))
      flow.add(b, x.getDefiningOp(), std::identity());
    wide = flow.blank(b, wide, x);
    CustomCallOp::create(b, TypeRange(), ValueRange{wide, wide},
                         (observePrefix + Twine(site)).str());
    return x;
  });
  // Without results, the ops after the last site are dead and do not run.
  setResults(function, {});
  if (failed(applyRoundings(*module,
                            {.accumulate = settings.rounding().accumulate,
                             .attention = settings.rounding().attention})))
    return failure();
  probe.layout = layoutOf(padding);
  probe.executable =
      Executable::compile(*module, settings.entry, settings.pipeline());
  return success(probe.executable != nullptr);
}

LogicalResult Calibration::observe(function_ref<bool()> isInterrupted) {
  Probe *probe = findProbe();
  if (!probe)
    return failure();
  auto function = probe->module->lookupSymbol<func::FuncOp>(settings.entry);
  FailureOr<SmallVector<ArrayView>> inputs =
      batches.inputs(function.getFunctionType());
  FailureOr<std::vector<NamedArray>> extra = batches.labels();
  if (failed(inputs) || failed(extra))
    return failure();
  FailureOr<Padding> padding =
      BatchArrays(function, *inputs, std::move(*extra), names).findPadding();
  if (failed(padding) ||
      ((!probe->executable || probe->layout != layoutOf(*padding)) &&
       failed(compile(*probe, *padding))))
    return failure();
  auto add = [&](int64_t site, const ArrayView &values, const ArrayView &) {
    observed[probe->sites[site]].values.add(values);
  };
  return probe->executable->runWatched(withPadding(*inputs, *padding), {},
                                       {add, isInterrupted});
}

FailureOr<Recipe> Calibration::finish() const {
  Recipe calibrated = original;
  llvm::StringMap<RoundingError> errors;
  for (const auto &[at, format, values] : observed) {
    bool isSymmetric = !format.scale.hasZeroPoint;
    double amax = std::max(-values.least, values.greatest);
    if (amax == 0)
      continue;
    Range whole = isSymmetric ? Range{-amax, amax}
                              : Range{values.least, values.greatest},
          range = whole;
    if (method == Method::Percentile && percentile < 100)
      range = percentileRange(values, percentile / 100, isSymmetric);
    // NVFP4's error depends on each value's block, which a histogram does not
    // record.
    if (method == Method::LeastSquares && format.scaling != Scaling::NVFP4) {
      RoundingError &error = errors[format.str()];
      if (!error.executable && failed(error.compile(format, batches.context)))
        return failure();
      range = leastSquares(values, whole, isSymmetric, error);
    }
    bool isUsable = range[0] < range[1] && std::isfinite(range[1] - range[0]);
    Format fixed = withRange(format, isUsable ? range : whole);
    auto earlier =
        std::ranges::find(calibrated.rules.rbegin(), calibrated.rules.rend(),
                          at, &Recipe::Rule::at);
    if (earlier != calibrated.rules.rend() && earlier->round &&
        *earlier->round && (*earlier->round)->scale.isFixed())
      earlier->round = fixed;
    else
      calibrated.rules.push_back({at, fixed});
  }
  return calibrated;
}

} // namespace

FailureOr<Recipe> calibrate(Batches &batches, const Recipe &recipe,
                            const CalibrationOptions &options,
                            const Settings &settings,
                            function_ref<bool()> isInterrupted) {
  Calibration calibration(batches, recipe, settings);
  if (failed(report(batches.context, calibration.choose(options))))
    return failure();
  for (int64_t number = 0;; ++number) {
    FailureOr<bool> exists = batches.seek(number);
    if (failed(exists))
      return failure();
    if (!*exists && number == 0)
      return LogicalResult(emitError(UnknownLoc::get(batches.context),
                                     "calibrate needs at least one batch"));
    if (!*exists)
      return calibration.finish();
    if (failed(calibration.observe(isInterrupted)))
      return failure();
  }
}

} // namespace rp
