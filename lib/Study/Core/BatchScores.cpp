// Compares and scores the runs on one batch.

#include "BatchRun.h"

#include "Programs/Preparation.h"

using namespace mlir;

namespace rp {

LogicalResult BatchRun::startSums(Run &own) {
  auto start = [&](Metric::Kind metric, Sums &sums) {
    FailureOr<MetricSum> sum = variants.scorer->start(metric, *arrays, padded);
    if (succeeded(sum))
      sums.emplace(metric, std::move(*sum));
    return LogicalResult(sum);
  };
  for (const Metric &metric : own.candidate->metrics) {
    if (metric.kind == Metric::Custom || !own.isScored())
      continue;
    if (!referenceScores.contains({metric.kind, metric.function}) &&
        !referenceSums.contains(metric.kind) &&
        failed(start(metric.kind, referenceSums)))
      return failure();
    if (own.hasOutputs() && failed(start(metric.kind, own.sums)))
      return failure();
  }
  return success();
}

LogicalResult BatchRun::addTile(Sums &sums, ScoredRows &got,
                                ScoredRows &exact) const {
  for (MetricSum &sum : llvm::make_second_range(sums))
    if (sum.result == variants.tiledResult && failed(sum.add(got, exact)))
      return failure();
  return success();
}

FailureOr<bool> BatchRun::passOverTiles(ArrayRef<Run *> runs) {
  if (!variants.tiledResult ||
      (runs.empty() && referenceSums.empty() && isReferenceChecked))
    return true;
  size_t result = *variants.tiledResult;
  TiledResult::Room room, referenceRoom;
  int64_t nonFinite = 0;
  for (int64_t tile : llvm::seq(countTiles(result))) {
    FailureOr<ScoredRows> exact =
        tileOf(reference, result, tile, referenceRoom);
    if (failed(exact) ||
        (!isReferenceChecked &&
         failed(checkValues(result, *exact, nonFinite))) ||
        failed(addTile(referenceSums, *exact, *exact)))
      return failure();
    for (Run *own : runs) {
      FailureOr<ScoredRows> got = tileOf(own->outputs, result, tile, room);
      if (failed(got) || failed(addTile(own->sums, *got, *exact)))
        return failure();
      FailureOr<Array> mine = got->withoutPadding(padded[result]),
                       theirs = exact->withoutPadding(padded[result]);
      if (failed(mine) || failed(theirs))
        return failure();
      own->distance.add(*mine, *theirs);
      own->agreeingRows += llvm::count(topAgreementsOf(*mine, *theirs), 1);
    }
    if (setup.control.isInterrupted && setup.control.isInterrupted())
      return false;
  }
  if (!isReferenceChecked &&
      (failed(reference.tiled->finish()) || failed(checkReference())))
    return failure();
  for (Run *own : runs)
    if (failed(own->outputs.tiled->finish()))
      return failure();
  return true;
}

LogicalResult BatchRun::compareWhole(Run &own, size_t result, bool countsRows) {
  FailureOr<Array> mine = own.outputs.arrays[result],
                   theirs =
                       referenceRows[result].withoutPadding(padded[result]);
  if (!padded[result].empty()) {
    FailureOr<SmallVector<Array>> fetched = deviceArrays.fetch(*mine);
    if (failed(fetched))
      return failure();
    mine = padded[result].cleared(fetched->front());
  }
  if (failed(mine) || failed(theirs))
    return failure();
  FailureOr<Distance> distance = deviceArrays.distanceOf(*mine, *theirs);
  FailureOr<int64_t> agreeing =
      countsRows ? deviceArrays.countAgreements(*mine, *theirs) : 0;
  if (failed(distance) || failed(agreeing))
    return failure();
  own.totals.outputs[result].distance = *distance;
  own.agreeingRows += *agreeing;
  return success();
}

LogicalResult BatchRun::compare(Run &own) {
  Totals &totals = own.totals;
  totals.outputs = updates;
  std::optional<size_t> scores = variants.scorer->resultFor(Metric::Top1);
  for (auto [result, output] : llvm::enumerate(totals.outputs))
    if (result == variants.tiledResult)
      output.distance = own.distance.total();
    else if (isMeasured(variants.function, result) &&
             failed(compareWhole(own, result, result == scores)))
      return failure();
  if (!scores || padded[*scores].splitsRows(
                     reference.arrays[*scores].type.getShape().back()))
    return success();
  // Padded rows are zero on both sides and always agree, so they are
  // subtracted.
  const Array &exact = reference.arrays[*scores];
  int64_t columns = exact.type.getShape().back(), rows = exact.size() / columns,
          cleared = llvm::count_if(llvm::seq(rows), [&](int64_t row) {
            return padded[*scores].contains(row * columns);
          });
  totals.rows = rows - cleared;
  totals.agreeingRows = own.agreeingRows - cleared;
  return success();
}

FailureOr<std::vector<Score>> BatchRun::score(const Metric &metric, Run *own) {
  std::vector<ScoredRows> &rows = own ? own->rows : referenceRows;
  if (metric.kind != Metric::Custom) {
    MetricSum &sum = (own ? own->sums : referenceSums).at(metric.kind);
    if (sum.result != variants.tiledResult &&
        failed(sum.add(rows[sum.result], referenceRows[sum.result])))
      return failure();
    return variants.scorer->finish(sum);
  }
  const auto *model =
      own ? std::get_if<Candidate::Model>(&own->candidate->rounding) : nullptr;
  FailureOr<Score> value =
      model ? model->runner->model.batches->score(
                  metric.function, own->outputs.own, reference.arrays)
            : batches.score(
                  metric.function,
                  llvm::map_to_vector(rows, std::mem_fn(&ScoredRows::values)),
                  reference.arrays);
  if (failed(value))
    return failure();
  return std::vector{*value};
}

LogicalResult BatchRun::addScores(const Metric &metric, Run &own,
                                  Totals &totals) {
  std::pair key(metric.kind, metric.function);
  if (!referenceScores.contains(key)) {
    FailureOr<std::vector<Score>> exact = score(metric, nullptr);
    if (failed(exact))
      return failure();
    if (llvm::any_of(*exact,
                     [](Score each) { return !std::isfinite(each.sum); }))
      return emitError(UnknownLoc::get(batches.context),
                       "with no rounding at all, ")
             << setup.objective.describe(metric) << " is not finite on batch "
             << number << ", so no change can be measured";
    referenceScores[key] = std::move(*exact);
  }
  const std::vector<Score> &theirs = referenceScores[key];
  FailureOr<std::vector<Score>> mine =
      own.isReference() ? theirs : score(metric, &own);
  if (failed(mine))
    return failure();
  if (setup.objective.scoresGenerations && metric.kind != Metric::Custom) {
    // The tokens of one text are not independent, so they are one pair.
    auto sumOf = [](ArrayRef<Score> scores) {
      Score sum{0, 0};
      for (Score each : scores)
        sum += each;
      return sum;
    };
    totals.positions = *mine;
    totals.scores.add(sumOf(*mine), sumOf(theirs));
    return success();
  }
  for (auto [each, other] : llvm::zip_equal(*mine, theirs))
    totals.scores.add(each, other);
  if (!setup.data.carry.empty())
    totals.curve = {totals.scores.sum / totals.scores.count};
  return success();
}

FailureOr<bool>
BatchRun::finish(function_ref<void(const std::string &, Totals)> give) {
  std::vector<Run> runs = std::exchange(started, {});
  SmallVector<Run *> compared;
  for (Run &own : runs) {
    if (failed(startSums(own)))
      return failure();
    if (own.hasOutputs())
      compared.push_back(&own);
  }
  if (FailureOr<bool> isDone = passOverTiles(compared);
      failed(isDone) || !*isDone)
    return isDone;
  for (Run &own : runs) {
    const Candidate &candidate = *own.candidate;
    if (own.hasOutputs() && failed(compare(own)))
      return failure();
    if (!candidate.metrics.empty()) {
      FailureOr<SmallVector<Array>> fetched =
          deviceArrays.fetch(own.outputs.arrays);
      if (failed(fetched))
        return failure();
      for (const Array &output : *fetched)
        own.rows.push_back({output});
    }
    std::vector<Totals> all(candidate.keys.size(), own.totals);
    for (auto [metric, totals] : llvm::zip(candidate.metrics, all))
      if (own.isScored() && failed(addScores(metric, own, totals)))
        return failure();
    for (auto [key, totals] : llvm::zip_equal(candidate.keys, all))
      give(key, std::move(totals));
  }
  referenceSums.clear();
  return true;
}

} // namespace rp
