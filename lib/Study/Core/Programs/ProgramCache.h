// Keeps one model's programs for the most recent shapes of batch.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMCACHE_H
#define RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMCACHE_H

#include "ProgramVariants.h"

#include <list>

namespace rp {

class ProgramCache {
public:
  /// This bounds the memory, since each shape keeps compiled programs.
  static constexpr int64_t mostShapes = 8;

  ProgramCache(Batches &batches, const StudySetup &setup,
               CandidateTraits traits)
      : batches(batches), setup(setup), traits(traits) {}

  struct BatchProgram {
    std::shared_ptr<ProgramVariants> variants;
    /// They stay valid until the batches' next `seek`.
    SmallVector<ArrayView> inputs;
  };
  /// Returns the program and the arguments of the current batch.
  FailureOr<BatchProgram> current();

  void releaseCandidates();
  void releaseArena() { arena = {}; }

private:
  Batches &batches;
  const StudySetup &setup;
  CandidateTraits traits;
  Array arena;
  /// The programs by batch shape, with the most recently used first.
  std::list<std::pair<int64_t, std::shared_ptr<ProgramVariants>>> programs;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_PROGRAMCACHE_H
