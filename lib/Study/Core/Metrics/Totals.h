// What one choice of roundings has given so far, in sums that any number of
// batches add to.

#ifndef RP_LIB_STUDY_CORE_METRICS_TOTALS_H
#define RP_LIB_STUDY_CORE_METRICS_TOTALS_H

#include "Statistics.h"

namespace rp {

/// Scores of a run, each beside the reference's on the same data.
struct PairedScores {
  void add(Score mine, Score reference);
  void add(const PairedScores &other);

  double pairs = 0, sum = 0, count = 0, referenceSum = 0, referenceCount = 0;
  /// With d the difference of a pair's sums and c its count: the sums of d,
  /// d d, d c and c c.
  double gaps = 0, gapSquares = 0, gapCounts = 0, countSquares = 0;
};

struct OutputTally {
  Distance distance;
  /// The argument that the output may update, or -1; and the norm of the
  /// reference's step from that.
  int64_t argument = -1;
  double change = 0;
};

struct Tally {
  /// Adds a later batch.
  void add(const Tally &other);

  /// Its numbers, with spaces between them.
  std::string str() const;
  static std::optional<Tally> parse(StringRef text);

  /// The number of the batch after the last that it holds, and how many it
  /// does.
  int64_t next = 0, batches = 0;
  /// A run looped far longer than the reference, and was ended.
  bool gaveUp = false;
  int64_t agreeingRows = 0, rows = 0;
  /// One for each result.
  std::vector<OutputTally> outputs;
  PairedScores scores;
  /// Each batch's mean score, if state is carried.
  std::vector<double> curve;
  /// For the run that looks at the sites, one for each.
  std::vector<RangeProfile> ranges;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_TOTALS_H
