// Runs studies, explanations and calibration on batches that Python supplies.

#include "PythonBatches.h"

#include "rp/Arrays/Files.h"
#include "rp/Reports/Reports.h"
#include "rp/Study/Calibration.h"
#include "rp/Study/Study.h"

#include <list>

using namespace mlir;
using namespace nanobind::literals;

namespace rp::python {
namespace {

/// Maps a kind of report, such as "json", to its text.
using Texts = std::map<std::string, std::string>;
/// Each recipe's name and source. Without a name, a recipe keeps its own.
using Recipes = std::vector<std::pair<std::optional<std::string>, std::string>>;
/// Each metric's name, and whether it is one of the source's functions.
using Metrics = std::vector<std::pair<std::string, bool>>;
/// Each compared model's name and source.
using Models = std::vector<std::pair<std::string, nb::object>>;
/// The fields of each `TensorScale`, in order.
using Scales =
    std::vector<std::tuple<std::string, std::string, double,
                           std::vector<std::string>, bool, bool, bool, bool>>;
/// The fields of each `WeightPart`, in order.
using Parts =
    std::vector<std::tuple<std::string, std::string, int64_t, int64_t>>;

std::string textOf(function_ref<void(raw_ostream &)> print) {
  std::string text;
  llvm::raw_string_ostream os(text);
  print(os);
  return asUtf8(text);
}

Texts reportsOf(const StudyResults &study, StringRef title) {
  Texts texts{
      {"text", textOf([&](raw_ostream &os) { printText(os, study, false); })},
      {"json", textOf([&](raw_ostream &os) { printJson(os, study, title); })},
      {"html", textOf([&](raw_ostream &os) { printHtml(os, study, title); })}};
  if (study.search && !study.search->layerSearch)
    texts["program"] = asUtf8(study.search->program);
  if (study.searchMissed())
    texts["warning"] = searchMissedText;
  return texts;
}

/// `given` names the last recipes in `loaded`. Any before those come from the
/// keyword `recipe`.
void applyNames(const Recipes &given, std::vector<Recipe> &loaded) {
  for (auto [entry, recipe] :
       llvm::zip(llvm::reverse(given), llvm::reverse(loaded)))
    recipe.name = entry.first.value_or(recipe.name);
}

StudyOptions optionsOf(Settings settings, const Recipes &recipes,
                       const Recipes &choices, const Metrics &metrics,
                       std::vector<ComparedModel> models) {
  for (const auto &[name, isFunction] : metrics)
    if (!isFunction)
      settings.metrics.push_back(name);
  for (const auto &[name, source] : recipes)
    settings.recipe.items.push_back(source);
  for (const auto &[name, source] : choices)
    settings.choices.items.push_back(source);
  StudyOptions options =
      orThrow(StudyOptions::from(settings, std::move(models)));
  applyNames(recipes, options.recipeSweep.recipes);
  if (auto *search = std::get_if<LayerSearch>(&options.search))
    applyNames(choices, search->choices);
  std::vector<Metric> &all = options.objective.metrics;
  for (size_t place = 0, function = 0; place < metrics.size(); ++place)
    if (const auto &[name, isFunction] = metrics[place]; isFunction)
      all.insert(all.begin() + static_cast<ptrdiff_t>(place),
                 {Metric::Custom, name, function++});
  return options;
}

/// `given` is a list of `_generations.Generation`.
std::vector<Generation> generationsIn(nb::handle given) {
  using Departure = std::tuple<int64_t, std::string, std::string, std::string>;
  using Fields = std::tuple<std::string, std::string, int64_t,
                            std::vector<std::optional<Departure>>>;
  std::vector<Generation> all;
  for (const auto &[prompt, text, tokens, departures] :
       nb::cast<std::vector<Fields>>(given)) {
    all.push_back({prompt, text, tokens, {}});
    for (const std::optional<Departure> &each : departures)
      all.back().departures.push_back(
          each ? std::optional(
                     std::make_from_tuple<Generation::Departure>(*each))
               : std::nullopt);
  }
  return all;
}

Texts sweep(const Given &given, nb::handle source, const std::string &title,
            const Recipes &recipes, const Recipes &choices,
            const Models &models, const Metrics &metrics,
            const std::string &resume, const std::string &checkpoint,
            nb::handle show, const std::optional<nb::capsule> &world,
            nb::handle generations) {
  Session session(given);
  Signals signals;
  PythonBatches batches(session, signals, source);
  std::list<PythonBatches> others;
  std::vector<ComparedModel> compared;
  for (const auto &[name, other] : models) {
    PythonBatches &own = others.emplace_back(session, signals, other);
    compared.push_back(
        {name, &own, orThrow(ProgramOptions::ofModel(own.settings()))});
    compared.back().program.checkpoint = own.checkpointLayout();
  }
  StudyOptions options = optionsOf(session.settings, recipes, choices, metrics,
                                   std::move(compared));
  if (batches.ownSettings)
    options.program = orThrow(ProgramOptions::ofModel(*batches.ownSettings));
  options.program.checkpoint = batches.checkpointLayout();
  if (options.objective.measures(Metric::Custom) &&
      !(resume.empty() && checkpoint.empty()))
    options.objective.customMetricState =
        nb::cast<std::string>(source.attr("metric_state_digest")());
  options.objective.scoresGenerations = !generations.is_none();
  if (world)
    options.control.world = static_cast<World *>(world->data());
  bool isFirst = options.control.world->rank == 0;
  options.control.resume = resume;
  options.control.isInterrupted = std::ref(signals);
  options.control.onProgress = [&, bar = ProgressBar()](StringRef stage,
                                                        int64_t done,
                                                        int64_t total) mutable {
    return !isFirst ||
           succeeded(signals.call([&] { show(bar.line(stage, done, total)); }));
  };
  if (isFirst && !checkpoint.empty()) {
    orThrow(checkWritable(checkpoint));
    options.control.checkpoint = [&](const StudyResults &study) {
      return report(&session.context,
                    writeFile(checkpoint, [&](raw_ostream &os) {
                      printJson(os, study, title);
                    }));
    };
  }

  FailureOr<StudyResults> study;
  session.withoutGil([&] {
    auto compilers = session.startCompilerThreads();
    study = runStudy(batches, options);
    if (succeeded(study) && options.control.checkpoint)
      session.require(options.control.checkpoint(*study));
  });
  // Ctrl-C gives the results so far, if there are any.
  if (!signals.wasCtrlC() || failed(study) ||
      (study->formats.empty() && study->recipes.empty() &&
       study->models.empty()))
    signals.rethrow();
  session.require(study);
  if (!generations.is_none())
    study->generations = generationsIn(generations(study->batches));
  return reportsOf(*study, title);
}

Texts explainCall(const Given &given, nb::handle source, nb::handle reference,
                  bool suppliesConstantsOnly, const Scales &scales,
                  const Parts &parts, bool ranksLayers,
                  const std::string &title, nb::handle show) {
  struct Side {
    PythonBatches batches;
    OwningOpRef<ModuleOp> module = nullptr;
    SmallVector<ArrayView> inputs = {};
  };
  Session session(given);
  Signals signals;
  std::vector<Side> sides;
  for (nb::handle each : {source, reference})
    if (!each.is_none())
      sides.push_back({{session, signals, each}});
  std::vector<TensorScale> tensorScales;
  for (const auto &fields : scales)
    tensorScales.push_back(std::make_from_tuple<TensorScale>(fields));
  std::vector<WeightPart> weightParts;
  for (const auto &fields : parts)
    weightParts.push_back(std::make_from_tuple<WeightPart>(fields));
  auto onProgress = [&, bar = ProgressBar()](int64_t done,
                                             int64_t total) mutable {
    (void)signals.call([&] { show(bar.line("layers", done, total)); });
  };
  FailureOr<Explanation> found;
  session.withoutGil([&] {
    auto compilers = session.startCompilerThreads();
    for (Side &side : sides) {
      side.module = side.batches.program();
      if (!side.module)
        return;
      FailureOr<SmallVector<ArrayView>> inputs = side.batches.inputs(
          *selectEntry(*side.module, side.batches.settings().entry));
      if (failed(inputs))
        return;
      side.inputs = std::move(*inputs);
    }
    FailureOr<std::vector<NamedArray>> labels = sides[0].batches.labels();
    if (failed(labels))
      return;
    std::optional<ProgramAndInputs> other;
    if (const Side &side = sides.back(); sides.size() > 1)
      other = {.module = *side.module,
               .inputs = side.inputs,
               .suppliesConstantsOnly = suppliesConstantsOnly,
               .settings = side.batches.ownSettings ? &*side.batches.ownSettings
                                                    : nullptr};
    found =
        explain({.module = *sides[0].module,
                 .inputs = sides[0].inputs,
                 .labels = *labels,
                 .tensorScales = tensorScales,
                 .weightParts = weightParts},
                other, session.settings, {signals, ranksLayers, onProgress});
  });
  signals.rethrow();
  session.require(found);
  return {
      {"text", textOf([&](raw_ostream &os) { printText(os, *found); })},
      {"json", textOf([&](raw_ostream &os) { printJson(os, *found, title); })},
      {"html", textOf([&](raw_ostream &os) { printHtml(os, *found, title); })}};
}

Rules calibrateOn(const Given &given, nb::handle source,
                  const std::string &recipe,
                  const std::optional<std::string> &method,
                  std::optional<double> percentile) {
  Session session(given);
  Signals signals;
  PythonBatches batches(session, signals, source);
  Recipe rules = orThrow(Recipe::load(recipe));
  FailureOr<Recipe> calibrated;
  session.withoutGil([&] {
    auto compilers = session.startCompilerThreads();
    calibrated = calibrate(batches, rules, {method, percentile},
                           session.settings, signals);
  });
  signals.rethrow();
  return rulesOf(session.valueOf(std::move(calibrated)));
}

} // namespace

void defineStudies(nb::module_ &m) {
  m.def("sweep", sweep, "options"_a, "source"_a, "title"_a, "recipes"_a,
        "choices"_a, "models"_a, "metrics"_a, "resume"_a, "checkpoint"_a,
        "show"_a, "world"_a.none(), "generations"_a.none());
  m.def("explain", explainCall, "options"_a, "source"_a, "reference"_a.none(),
        "gives_constants_alone"_a, "scales"_a, "parts"_a, "ranks"_a, "title"_a,
        "show"_a);
  m.def("calibrate", calibrateOn, "options"_a, "source"_a, "recipe"_a,
        "method"_a.none(), "percentile"_a.none());
}

} // namespace rp::python
