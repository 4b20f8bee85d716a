// The running sums that describe a candidate over any number of batches.

#ifndef RP_LIB_STUDY_CORE_METRICS_TOTALS_H
#define RP_LIB_STUDY_CORE_METRICS_TOTALS_H

#include "Statistics.h"

#include "rp/Study/Batches.h"

#include <map>

namespace rp {

/// The sums of a run's scores, each paired with the reference's score on the
/// same data.
struct PairedScores {
  void add(Score mine, Score reference);
  void add(const PairedScores &other);
  /// Kish's effective sample size: how many pairs of equal counts would give as
  /// precise a mean. It is `pairs` if the counts are equal, and else less.
  double effectivePairs() const;

  double pairs = 0, sum = 0, count = 0, referenceSum = 0, referenceCount = 0;
  /// Let d be the difference between a pair's sums, and c its count. These are
  /// the sums of d, d * d, d * c and c * c.
  double differences = 0, differenceSquares = 0, differenceCountProducts = 0,
         countSquares = 0;
};

struct OutputTotals {
  Distance distance;
  /// The argument that this output may update, or -1, and the norm of that
  /// update in the reference.
  int64_t argument = -1;
  double change = 0;
};

struct Totals {
  /// Adds a later batch.
  void add(const Totals &other);

  /// The number after that of the last batch added, and how many batches were
  /// added.
  int64_t nextBatch = 0, batches = 0;
  /// Whether a run was stopped because a loop ran too long.
  bool gaveUp = false;
  int64_t agreeingRows = 0, rows = 0;
  /// One entry for each result of the program.
  std::vector<OutputTotals> outputs;
  PairedScores scores;
  /// Each batch's mean score, if state is carried.
  std::vector<double> curve;
  /// The scores at each position of a generation. These are never saved.
  std::vector<Score> positions;
  /// For a `Candidate::Ranges`, one entry for each site.
  std::vector<RangeProfile> ranges;
  /// For a `Candidate::Harms`, sums over the `rows`.
  std::map<std::string, double> harms;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_TOTALS_H
