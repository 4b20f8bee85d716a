// Finds the harm of each choice in each layer.

#include "Ranking.h"

#include "../Core/Programs/Preparation.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

using Layer = LayerOptions::Layer;

/// With up to this many layers, each layer gets its own run for each choice. A
/// program that has no gradients gets those runs up to the second number.
constexpr size_t mostWithoutGradients = 16, mostRankedSingly = 32;
/// Each row of the output gives one random sample of a harm.
constexpr int64_t leastRows = 128;
/// Beyond this KL divergence or relative error, a model's gradients say little
/// about the mixes that are worth having.
constexpr double worstBase = 0.7;
/// This replaces an infinite harm, so that upgrades can still be compared.
constexpr double maxHarm = 1e100;

/// `rankByRuns` arranges many layers in a table, with rows of this length. It
/// is a multiple of the number of layers in one block of the model, so that a
/// column holds layers of the same kind.
size_t rowLength(ArrayRef<Layer> layers) {
  llvm::StringMap<int> kinds;
  for (const Layer &layer : layers) {
    std::string kind = layer.name;
    llvm::erase_if(kind, llvm::isDigit);
    ++kinds[kind];
  }
  auto side = static_cast<size_t>(std::ceil(std::sqrt(layers.size())));
  size_t period =
      llvm::count_if(kinds, [](const auto &kind) { return kind.second > 1; });
  return period == 0 || period > 2 * side ? side : llvm::alignTo(side, period);
}

} // namespace

/// The KL divergence is the expected rise in log perplexity, and is less
/// noisy.
bool Ranking::ranksByDivergence() const {
  return objective.isJudgedBy(Metric::KL) ||
         objective.isJudgedBy(Metric::Perplexity) ||
         objective.isJudgedBy(Metric::Top1);
}

bool Ranking::ranksByScores() const {
  return objective.isJudgedBy(Metric::Custom) ||
         objective.isJudgedBy(Metric::Loss);
}

/// A harm is never negative, so noise cannot make a rounding look helpful.
double Ranking::harmOf(const Candidate &candidate) const {
  Difference difference = *runner.differenceOf(candidate);
  double harm = std::pow(difference.objectiveError(), 2);
  if (ranksByDivergence()) {
    harm = difference.metric()->distance;
  } else if (ranksByScores()) {
    // A count, such as of correct answers, may not change at all. The
    // outputs' error then breaks the tie.
    constexpr double tieBreak = 1e-2;
    const PairedScores &scores = runner.store.find(candidate.key())->scores;
    double unit = difference.metric()->reference;
    harm = scores.differenceSquares / scores.countSquares /
               (unit == 0 ? 1 : unit * unit) +
           std::pow(tieBreak * std::min(difference.error, 1.0), 2);
  }
  return harm < maxHarm && !difference.gaveUp ? harm : maxHarm;
}

/// Except for a divergence, a harm is a square. A share of `maxHarm` is still
/// infinite.
double Ranking::sensitivityOf(double harm) const {
  return harm > std::sqrt(maxHarm) ? HUGE_VAL
         : ranksByDivergence()     ? harm
                                   : std::sqrt(harm);
}

std::optional<double>
Ranking::sensitivityOf(const Difference &difference) const {
  if (ranksByScores())
    return std::nullopt;
  if (!ranksByDivergence())
    return difference.objectiveError();
  const MetricResult *divergence =
      difference.metric(Metric::builtIn(Metric::KL).name);
  return divergence ? std::optional(divergence->value) : std::nullopt;
}

std::string Ranking::measureName() const {
  return ranksByDivergence() ? "KL divergence"
         : ranksByScores()
             ? "typical change in " + objective.metrics.front().name
             : "relative error";
}

std::optional<Candidate::Harms>
Ranking::gradientRequest(ArrayRef<Layer> layers) const {
  func::FuncOp function = runner.firstProgram->function;
  auto measured = llvm::filter_to_vector(
      llvm::seq(function.getNumResults()),
      [&](unsigned number) { return isMeasured(function, number); });
  std::optional<size_t> result;
  if (ranksByDivergence())
    result = runner.firstProgram->scorer->resultFor(Metric::KL);
  else if (measured.size() == 1 && !ranksByScores())
    result = measured.front();
  if (!result || layers.size() <= mostWithoutGradients)
    return std::nullopt;
  // The base is the cheapest choice that leaves the model working.
  Candidate::Harms request{&choices, std::nullopt, ranksByDivergence(),
                           static_cast<unsigned>(*result)};
  double least = HUGE_VAL;
  for (auto [choice, run] :
       llvm::enumerate(ArrayRef(results.recipes).take_back(choices.size()))) {
    double cost = 0;
    for (const Layer &layer : layers)
      cost += layer.options[choice].cost;
    if (cost < least &&
        sensitivityOf(run.difference)
                .value_or(run.difference.objectiveError()) <= worstBase) {
      least = cost;
      request.base = choice;
    }
  }
  return request;
}

FailureOr<bool> Ranking::rankByGradients(MutableArrayRef<Layer> layers) {
  std::optional<Candidate::Harms> request = gradientRequest(layers);
  if (!request)
    return false;
  Candidate candidate(*request, {}, batches);
  if (failed(runner.run("ranking", candidate)))
    return failure();
  if (runner.isInterrupted)
    return true;
  const Totals &totals = *runner.store.find(candidate.key());
  if (totals.gaveUp)
    return false;
  ++runs;
  double unit =
      request->isDivergence
          ? 2 * static_cast<double>(totals.rows)
          : std::pow(totals.outputs.front().distance.referenceNorm, 2);
  if (totals.rows < leastRows ||
      !llvm::all_of(
          totals.harms,
          [&](const auto &entry) {
            return std::isfinite(entry.second / unit);
          }))
    return false;
  auto valueOf = [&](const std::string &key) {
    auto found = totals.harms.find(key);
    return found == totals.harms.end() ? 0 : found->second / unit;
  };
  for (Layer &layer : layers)
    for (auto [choice, option] : llvm::enumerate(layer.options)) {
      double share = 0;
      for (const PlannedSite &planned : option.plan) {
        option.harm += valueOf(Candidate::Harms::keyOf(choice, planned.id));
        share += valueOf(Candidate::Harms::keyOfShare(planned.id));
      }
      // The share holds in full only while the others keep the base choice. It
      // is bounded, since that of a small layer is mostly noise from the large.
      if (choice == request->base)
        option.harm =
            (option.harm + std::clamp(share, 0.0, 2 * option.harm)) / 2;
    }
  method = RankingMethod::Gradients;
  return true;
}

/// With many layers, this rounds whole rows and
/// whole columns of their table instead, and divides each row's harm among
/// its layers in proportion to the columns' harms.
LogicalResult Ranking::rankByRuns(MutableArrayRef<Layer> layers) {
  std::vector<Metric> metrics =
      ranksByDivergence() ? std::vector{Metric::builtIn(Metric::KL)}
                          : ArrayRef(objective.metrics).take_front().vec();
  size_t count = layers.size(),
         length = count > mostRankedSingly ? rowLength(layers) : 1,
         rows = llvm::divideCeil(count, length),
         groups = rows + (length > 1 ? length : 0);
  std::vector<Candidate> candidates;
  for (size_t choice = 0; choice < choices.size(); ++choice)
    for (size_t group = 0; group < groups; ++group) {
      Candidate::Subset subset{&choices, choice, {}};
      for (size_t i = 0; i < count; ++i)
        if (group == i / length || group == rows + i % length)
          for (const PlannedSite &planned : layers[i].options[choice].plan)
            subset.ids.emplace_back(planned.id);
      candidates.emplace_back(std::move(subset), metrics, batches);
    }
  runs += std::ssize(candidates);
  method = length > 1 ? RankingMethod::RowsAndColumns : RankingMethod::Alone;
  if (failed(runner.run("ranking", candidates)) || runner.isInterrupted)
    return success(runner.isInterrupted);

  for (size_t choice = 0; choice < choices.size(); ++choice) {
    auto harms = llvm::map_to_vector(
        ArrayRef(candidates).slice(choice * groups, groups),
        [&](const Candidate &candidate) { return harmOf(candidate); });
    double ofColumns = llvm::sum_of(ArrayRef(harms).drop_front(rows));
    for (size_t i = 0; i < count; ++i)
      if (LayerOptions::Option &option = layers[i].options[choice];
          !option.plan.empty())
        option.harm =
            harms[i / length] *
            (ofColumns > 0 ? harms[rows + i % length] / ofColumns : 1);
  }
  return success();
}

LogicalResult Ranking::rank(MutableArrayRef<Layer> layers) {
  FailureOr<bool> isDone = rankByGradients(layers);
  return failed(isDone) || *isDone ? LogicalResult(isDone) : rankByRuns(layers);
}

} // namespace rp
