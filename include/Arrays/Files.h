// Writes files so that a failure leaves the old ones intact.

#ifndef RP_ARRAYS_FILES_H
#define RP_ARRAYS_FILES_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace rp {

/// Fails if `path` is not writable. Call this before doing any work.
llvm::Error checkWritable(llvm::StringRef path);

/// Fails if two of the paths name the same file.
llvm::Error checkDistinct(llvm::ArrayRef<std::string> paths);

/// Writes a temporary file and renames it, so that an error such as a full disk
/// leaves the old file intact. Standard output (`-`), devices and pipes are
/// written directly.
llvm::Error writeFile(llvm::StringRef path,
                      llvm::function_ref<void(llvm::raw_ostream &)> write);

} // namespace rp

#endif // RP_ARRAYS_FILES_H
