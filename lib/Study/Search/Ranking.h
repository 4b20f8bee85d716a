// Finds the harm of each choice in each layer.

#ifndef RP_LIB_STUDY_SEARCH_RANKING_H
#define RP_LIB_STUDY_SEARCH_RANKING_H

#include "../Core/Runner.h"
#include "LayerOptions.h"

#include "rp/Study/StudyResults.h"

namespace rp {

class Ranking {
public:
  /// `results` must hold a run of each choice on the whole program.
  Ranking(Runner &runner, const LayerSearch &question,
          const StudyResults &results, Candidate::BatchSet batches)
      : runner(runner), choices(question.choices), results(results),
        objective(results.options.objective), batches(batches) {}

  /// Sets the options' harms, unless the study is interrupted.
  LogicalResult rank(MutableArrayRef<LayerOptions::Layer> layers);

  /// Turns a harm into the figure that reports show, and names that figure.
  double sensitivityOf(double harm) const;
  std::string measureName() const;
  /// The same figure for a run, if it was measured.
  std::optional<double> sensitivityOf(const Difference &difference) const;

  RankingMethod method = RankingMethod::Alone;
  int64_t runs = 0;

private:
  bool ranksByDivergence() const;
  bool ranksByScores() const;
  double harmOf(const Candidate &candidate) const;
  std::optional<Candidate::Harms>
  gradientRequest(ArrayRef<LayerOptions::Layer> layers) const;
  /// Returns false if gradients cannot tell.
  FailureOr<bool> rankByGradients(MutableArrayRef<LayerOptions::Layer> layers);
  LogicalResult rankByRuns(MutableArrayRef<LayerOptions::Layer> layers);

  Runner &runner;
  const std::vector<Recipe> &choices;
  const StudyResults &results;
  const Objective &objective;
  Candidate::BatchSet batches;
};

} // namespace rp

#endif // RP_LIB_STUDY_SEARCH_RANKING_H
