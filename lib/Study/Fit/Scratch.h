// Arrays that wait in a temporary file.

#ifndef RP_LIB_STUDY_FIT_SCRATCH_H
#define RP_LIB_STUDY_FIT_SCRATCH_H

#include "rp/Arrays/Array.h"

#include "llvm/Support/raw_ostream.h"

#include <map>

namespace rp {

/// The file has no name, so nothing is left of it once the process ends.
class Scratch {
public:
  struct Place {
    RankedTensorType type;
    uint64_t offset = 0;
  };

  llvm::Expected<Place> write(const ArrayView &array);
  llvm::Expected<Array> read(const Place &place) const;
  /// Lets a later array of the same size take the place.
  void release(const Place &place);

private:
  int descriptor = -1;
  std::unique_ptr<llvm::raw_fd_ostream> stream;
  uint64_t end = 0;
  std::multimap<int64_t, uint64_t> gaps;
};

} // namespace rp

#endif // RP_LIB_STUDY_FIT_SCRATCH_H
