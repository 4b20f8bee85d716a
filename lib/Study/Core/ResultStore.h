// All that a study has measured, in the form that ranks exchange and that
// `resume` reads.

#ifndef RP_LIB_STUDY_CORE_RESULTSTORE_H
#define RP_LIB_STUDY_CORE_RESULTSTORE_H

#include "Metrics/Totals.h"

#include "llvm/Support/JSON.h"

#include <map>

namespace rp {

struct ResultStore {
  /// Returns the store as JSON, from which `parse` restores every number
  /// exactly.
  std::string str() const;
  static llvm::Expected<ResultStore> parse(StringRef json);
  /// Reads the key `state` of a study's JSON report, in any of its versions.
  static llvm::Expected<ResultStore> fromReport(StringRef json);

  /// Returns null if the candidate with this key has not been run.
  const Totals *find(const std::string &key) const;

  /// The totals of each candidate and metric, by `Candidate::keys`.
  std::map<std::string, Totals> totals;
  /// The first digest covers the program, its weights, its options and the
  /// first batch. After it comes one digest for each batch.
  std::vector<std::string> digests;
  /// Whether the digests come from a state of version 1. They then do not cover
  /// labels, masks or a custom metric.
  bool hasVersion1Digests = false;
  /// The `Objective::customMetricState` with which the totals were measured.
  std::string metricState = "";
};

/// Reads a state of version 1 or 2, which stored each candidate's totals as one
/// string of numbers.
llvm::Expected<ResultStore> readLegacyState(const llvm::json::Value &state,
                                            int version);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_RESULTSTORE_H
