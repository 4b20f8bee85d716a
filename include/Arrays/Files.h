// Writes files so that a failure leaves the old ones whole.

#ifndef RP_ARRAYS_FILES_H
#define RP_ARRAYS_FILES_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace rp {

/// Says now, before any work is done, if `path` could not be written.
llvm::Error checkWritable(llvm::StringRef path);

/// Refuses outputs of which two name one file.
llvm::Error checkDistinct(llvm::ArrayRef<std::string> paths);

/// Writes a temporary file and renames it, so that an error such as a full disk
/// leaves the old file whole. `-` is standard output; that, a device or a pipe
/// is written as it is.
llvm::Error writeFile(llvm::StringRef path,
                      llvm::function_ref<void(llvm::raw_ostream &)> write);

} // namespace rp

#endif // RP_ARRAYS_FILES_H
