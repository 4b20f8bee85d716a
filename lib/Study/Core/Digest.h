// Short hashes, by which a resumed study recognizes its program and its data.

#ifndef RP_LIB_STUDY_CORE_DIGEST_H
#define RP_LIB_STUDY_CORE_DIGEST_H

#include "rp/Arrays/Array.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

namespace rp {

/// Saved studies hold these digests, so the hash function must not change.
inline std::string digestOf(StringRef bytes) {
  return llvm::utohexstr(llvm::xxh3_64bits(bytes), /*LowerCase=*/true);
}

inline std::string digestOf(const ArrayView &array) {
  return digestOf(StringRef(array.data, array.bytes()));
}

/// The digest does not depend on source locations.
std::string digestOfProgram(ModuleOp original);

/// Appends a digest of `more`, which version 1 of the state did not cover, to
/// the digest that it stored.
std::string joinDigests(const std::string &digest, StringRef more);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DIGEST_H
