// Fits a model's quantized weights to calibration batches.
//
// If factors are to be folded, or an input gets a static scale, a first pass
// measures the unquantized model. The second pass fits one group of layers
// after another, and then runs the batches through it.

#include "rp/Study/Fit.h"

#include "../Core/Digest.h"
#include "GroupFit.h"
#include "Smoothing.h"
#include "Streams.h"

#include "rp/Sites/Names.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

bool needsRange(const Recipe::Choice &format) {
  return format && !format->scale.isFixed() &&
         llvm::is_contained({Scaling::Tensor, Scaling::NVFP4}, format->scaling);
}

class Fitter {
public:
  Fitter(Batches &batches, const Recipe &recipe, const FitMethods &methods,
         const Settings &settings, FitClient &client)
      : batches(batches), recipe(recipe), methods(methods), settings(settings),
        client(client), routines(batches.context, settings.pipeline()),
        weights(routines), streams(routines, weights) {}

  LogicalResult run() {
    std::optional<int64_t> count = batches.count();
    if (failed(streams.read(
            batches, settings, [&](ModuleOp module) { return plan(module); },
            [&](int64_t done) {
              return client.progress("reading", done, count.value_or(done + 1));
            })) ||
        failed(client.begin(digest())))
      return failure();
    if ((!methods.smoothings.empty() || hasStaticScales) &&
        (failed(measure()) || failed(fold()) || failed(handRanges())))
      return failure();
    return fitLayers();
  }

private:
  ArrayRef<LayerGroup> groups() const { return streams.firstProgram().groups; }

  FailureOr<std::vector<LinearLayer>> plan(ModuleOp module) {
    FailureOr<ProgramPlan> found = ProgramPlan::make(module, recipe);
    if (failed(found))
      return failure();
    bool isFirst = failed(consent);
    if (isFirst)
      consent = client.review(found->summary);
    if (failed(consent))
      return failure();
    llvm::erase_if(found->calls, [&](const LinearLayer &call) {
      return !consent->fitted.contains(call.weight);
    });
    for (const LinearLayer &call : found->calls) {
      hasStaticScales |= needsRange(call.inputFormat);
      if (!methods.smoothings.empty() &&
          (call.format.scale.isFixed() ||
           (call.inputFormat && call.inputFormat->scale.isFixed())))
        return LogicalResult(
            emitError(UnknownLoc::get(batches.context),
                      "the recipe fixes a scale of '")
            << call.name
            << "', which awq and smoothquant would make wrong; give "
               "+scale=tensor without an amax, and the fit will find it");
    }
    if (isFirst && !methods.smoothings.empty())
      folds =
          findFolds(module.lookupSymbol<func::FuncOp>(settings.entry),
                    consent->changeable, !found->summary.cacheSites.empty());
    return std::move(found->calls);
  }

  std::string digest() const {
    std::string text = streams.digest;
    llvm::raw_string_ostream os(text);
    recipe.print(os);
    os << methods.clips << methods.usesGPTQ;
    for (FitMethods::Smoothing smoothing : methods.smoothings)
      os << static_cast<int>(smoothing);
    return digestOf(text);
  }

  LogicalResult measure() {
    for (auto [stage, group] : llvm::enumerate(groups())) {
      const LinearLayer &first = group.layers.front();
      Moments moments(routines, first.columns);
      if (failed(client.progress("measuring", static_cast<int64_t>(stage),
                                 std::ssize(groups()))) ||
          failed(streams.advance(stage, /*withIdeal=*/false, &moments)) ||
          failed(checkInputs(moments, first)))
        return failure();
      if (moments.tokens == 0)
        continue;
      auto columnsOf = [](const Array &sums, int64_t count) {
        std::vector<float> each;
        for (float sum : floatsOf(sums))
          each.push_back(sum / static_cast<float>(count));
        return each;
      };
      for (const LinearLayer &layer : group.layers)
        measured.try_emplace(
            layer.weight,
            MeasuredLayer{layer, columnsOf(moments.magnitudes, moments.tokens),
                          columnsOf(moments.squares, moments.tokens),
                          columnsOf(moments.lows, 1),
                          columnsOf(moments.highs, 1)});
    }
    return success();
  }

  LogicalResult fold() {
    for (FitMethods::Smoothing method : methods.smoothings)
      for (auto [done, each] : llvm::enumerate(folds))
        if (failed(client.progress("smoothing", static_cast<int64_t>(done),
                                   std::ssize(folds))) ||
            failed(smooth(each, method, measured, weights, routines)))
          return failure();
    llvm::StringSet<> quantized;
    for (const LinearLayer &call : streams.firstProgram().calls)
      quantized.insert(call.weight);
    for (const std::string &name : llvm::make_first_range(weights.scaled)) {
      if (quantized.contains(name))
        continue;
      FailureOr<Array> values = weights.get(name);
      if (failed(values) || failed(client.takeChanged(name, *values)))
        return failure();
    }
    return success();
  }

  LogicalResult handRanges() {
    for (const LayerGroup &group : groups())
      for (const LinearLayer &layer : group.layers)
        if (auto entry = measured.find(layer.weight);
            entry != measured.end() && needsRange(layer.inputFormat) &&
            failed(client.takeRange(layer.weight,
                                    *llvm::min_element(entry->second.lows),
                                    *llvm::max_element(entry->second.highs))))
          return failure();
    return success();
  }

  LogicalResult fitLayers() {
    bool needsData = methods.clips || methods.usesGPTQ;
    streams.roundsInputs = true;
    const CutProgram &program = streams.firstProgram();
    for (auto [stage, group] : llvm::enumerate(groups())) {
      if (failed(client.progress("fitting", static_cast<int64_t>(stage),
                                 std::ssize(groups()))))
        return failure();
      GroupFit layers(group, methods, routines, weights, client);
      FailureOr<bool> isKnown = layers.recall();
      if (failed(isKnown) || (!*isKnown && failed(layers.readWeights())))
        return failure();
      Moments moments(routines, group.layers.front().columns,
                      methods.usesGPTQ ? layers.matrix : ArrayView());
      if ((needsData &&
           failed(streams.advance(stage, methods.usesGPTQ,
                                  *isKnown ? nullptr : &moments))) ||
          (!*isKnown && failed(layers.solve(moments))))
        return failure();
      for (const LinearLayer &call : program.calls)
        if (!needsData || !program.isNeededAfter(call.product.weight, stage))
          weights.fitted.erase(call.weight);
    }
    return success();
  }

  Batches &batches;
  const Recipe &recipe;
  const FitMethods &methods;
  const Settings &settings;
  FitClient &client;
  Routines routines;
  ModelWeights weights;
  Streams streams;
  FailureOr<FitClient::Consent> consent;
  bool hasStaticScales = false;
  std::vector<Fold> folds;
  MeasuredLayers measured;
};

} // namespace

llvm::Expected<FitMethods> FitMethods::parse(ArrayRef<std::string> names) {
  if (names.empty())
    return FitMethods{.smoothings = {}, .clips = true, .usesGPTQ = true};
  FitMethods methods;
  int last = -1;
  for (const std::string &name : names) {
    int step = llvm::StringSwitch<int>(name)
                   .Cases({"awq", "smoothquant"}, 0)
                   .Case("clip", 1)
                   .Cases({"nearest", "gptq"}, 2)
                   .Default(-1);
    if (step < 0)
      return llvm::createStringError(
          "unknown method '" + name +
          "'; the methods are nearest, clip, gptq, awq and smoothquant");
    if (step < last || (step == last && step > 0))
      return llvm::createStringError(
          "the methods " + llvm::join(names, ", ") +
          " are out of order: awq and smoothquant come first, then clip, and "
          "last either gptq or nearest");
    last = step;
    if (step == 0)
      methods.smoothings.push_back(name == "awq" ? Smoothing::AWQ
                                                 : Smoothing::SmoothQuant);
    methods.clips |= name == "clip";
    methods.usesGPTQ |= name == "gptq";
  }
  return methods;
}

LogicalResult fit(Batches &batches, const Recipe &recipe,
                  const FitMethods &methods, const Settings &settings,
                  FitClient &client) {
  return Fitter(batches, recipe, methods, settings, client).run();
}

} // namespace rp
