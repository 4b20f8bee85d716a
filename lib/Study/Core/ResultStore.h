// All that a study has measured, which ranks exchange and a later run resumes.

#ifndef RP_LIB_STUDY_CORE_RESULTSTORE_H
#define RP_LIB_STUDY_CORE_RESULTSTORE_H

#include "Metrics/Totals.h"

#include <map>

namespace rp {

struct Ledger {
  /// Version 1 had no labels, masks or metrics of the user's in its digests.
  static constexpr int newest = 2;

  /// As JSON.
  std::string str() const;
  static llvm::Expected<Ledger> parse(StringRef json);
  /// From the key `state` of a study's JSON.
  static llvm::Expected<Ledger> ofReport(StringRef json);

  /// Null if there is none.
  const Tally *find(const std::string &key) const;

  std::map<std::string, Tally> tallies;
  /// A hash of each batch. The first's also covers the program, the weights and
  /// the options.
  std::vector<std::string> digests;
  int version = newest;
};

/// A short name for these bytes.
std::string digestOf(StringRef bytes);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_RESULTSTORE_H
