// Runs a fit for a client in Python.

#include "PythonBatches.h"

#include "rp/Reports/Reports.h"
#include "rp/Study/Fit.h"

using namespace mlir;
using namespace nanobind::literals;

namespace rp::python {
namespace {

/// The fields of `_core.formats.FormatFacts`.
nb::dict describeFormat(const std::string &text) {
  // In the order of `Scaling`.
  constexpr const char *scalings[] = {"none",   "mx",  "mx",    "nvfp4",
                                      "tensor", "row", "group", "ggml"};
  Format format = orThrow(Format::parse(text));
  const ScaleOptions &scale = format.scale;
  nb::dict facts;
  facts["text"] = format.str();
  facts["element"] = codeFormatOf(format).name;
  facts["bits"] = format.bits();
  facts["scaling"] = scalings[static_cast<int>(format.scaling)];
  facts["block"] = std::pair(scale.across, scale.along);
  facts["top"] =
      std::ldexp(scale.top.value_or(format.largest()),
                 format.integers ? format.integers->fractionBits : 0);
  facts["range"] =
      scale.amax ? std::pair(-*scale.amax, *scale.amax) : scale.range;
  facts["scale_type"] =
      scale.type ? Format::ofType(APFloat::EnumToSemantics(*scale.type)).name
                 : "";
  facts["has_zero_point"] = scale.hasZeroPoint;
  facts["has_global_scale"] = scale.hasGlobalScale;
  facts["is_plain"] = format.mode == RoundingMode::NearestEven &&
                      !format.rebiased && !format.subnormals.has_value();
  facts["is_ceiled"] = scale.isCeiled;
  return facts;
}

/// `client` is a `_checkpoints.fitting.client.Fitting`.
class PythonClient : public FitClient {
public:
  PythonClient(Signals &signals, nb::handle client, nb::handle show)
      : signals(signals), client(client), show(show) {}

  FailureOr<Consent> review(const FitPlan &plan) override {
    Consent consent;
    if (failed(signals.call([&] {
          nb::list layers, cacheSites;
          for (const PlannedLayer &each : plan.layers)
            layers.append(nb::make_tuple(
                each.name, each.weight, std::pair(each.rows, each.columns),
                each.isTransposed, each.format.str(),
                each.inputFormat ? each.inputFormat->str() : ""));
          for (const auto &[id, layer, isKeys, format] : plan.cacheSites)
            cacheSites.append(nb::make_tuple(id, layer, isKeys, format.str()));
          using Names = std::vector<std::string>;
          auto [fitted, changeable] = nb::cast<std::pair<Names, Names>>(
              client.attr("review")(layers, plan.otherLayers, cacheSites));
          consent.fitted.insert_range(fitted);
          consent.changeable.insert_range(changeable);
        })))
      return failure();
    return consent;
  }

  LogicalResult begin(StringRef digest) override {
    return tell("begin", digest.str());
  }

  FailureOr<bool> recall(StringRef weight, const ArrayView &values) override {
    bool isKnown = false;
    if (failed(signals.call([&] {
          auto bytes = nb::cast<std::optional<Input>>(
              client.attr("recall")(weight.str()));
          isKnown = bytes.has_value();
          if (bytes)
            std::copy_n(
                orThrow(viewSpans(values.type, spansOf(*bytes)))[0].data,
                values.bytes(), values.data);
        })))
      return failure();
    return isKnown;
  }

  LogicalResult takeWeight(StringRef weight,
                           const FittedWeight &fitted) override {
    SmallVector<Array> arrays{fitted.codes, fitted.scales};
    if (fitted.zeroPoints.type)
      arrays.push_back(fitted.zeroPoints);
    return signals.call([&] {
      client.attr("take_weight")(weight.str(), describe(arrays), fitted.amax);
    });
  }

  LogicalResult takeChanged(StringRef weight, const Array &values) override {
    return signals.call(
        [&] { client.attr("take_changed")(weight.str(), describe(values)); });
  }

  LogicalResult takeRange(StringRef weight, float low, float high) override {
    return tell("take_range", weight.str(), low, high);
  }

  LogicalResult note(StringRef layer, StringRef text) override {
    return tell("note", layer.str(), text.str());
  }

  LogicalResult progress(StringRef stage, int64_t done,
                         int64_t total) override {
    return failure(signals() || failed(signals.call([&] {
                     show(bar.line(stage, done, total));
                   })));
  }

private:
  template <typename... Arguments>
  LogicalResult tell(const char *method, const Arguments &...arguments) {
    return signals.call([&] { client.attr(method)(arguments...); });
  }

  Signals &signals;
  nb::handle client, show;
  ProgressBar bar;
};

void fitOn(const Given &given, nb::handle source, const std::string &recipe,
           const std::vector<std::string> &methods, nb::handle client,
           nb::handle show) {
  Session session(given);
  Signals signals;
  PythonBatches batches(session, signals, source);
  PythonClient own(signals, client, show);
  Recipe rules = orThrow(Recipe::load(recipe));
  FitMethods steps = orThrow(FitMethods::parse(methods));
  LogicalResult result = failure();
  session.withoutGil([&] {
    auto compilers = session.startCompilerThreads();
    result = fit(batches, rules, steps, session.settings, own);
  });
  signals.rethrow();
  session.require(result);
}

} // namespace

void defineFit(nb::module_ &m) {
  m.def("describe_format", describeFormat, "text"_a);
  m.def("check_methods", [](const std::vector<std::string> &names) {
    orThrow(FitMethods::parse(names));
  });
  m.def("fit", fitOn, "options"_a, "source"_a, "recipe"_a, "methods"_a,
        "client"_a, "show"_a);
}

} // namespace rp::python
