// Asks Linux which of this process's pages have been written.

#ifndef RP_LIB_RUNTIME_CPU_WRITTENPAGES_H
#define RP_LIB_RUNTIME_CPU_WRITTENPAGES_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Chrono.h"

#include <optional>
#include <string>

namespace rp {

/// Whole pages, which the kernel marks when anything in this process writes to
/// them. A write is not delayed beyond one minor fault for each page.
class WatchedPages {
public:
  /// Returns the text of `/proc/self/maps`, or nothing if a device may be able
  /// to write to the process's memory.
  static std::string readMappings();

  /// Clears the pages' marks. Returns nullopt if the kernel cannot watch pages,
  /// or if another process could write to these. `mappings` is what
  /// `readMappings` gave.
  static std::optional<WatchedPages> watch(llvm::StringRef pages,
                                           llvm::StringRef mappings);

  /// Whether the pages certainly hold what they held when `watch` was called.
  /// No later call of `watch` may have included any of them.
  bool areUntouched() const;

private:
  llvm::StringRef pages;
  /// The files that are mapped there, and when each was last modified.
  llvm::SmallVector<std::pair<std::string, llvm::sys::TimePoint<>>, 0> files;
};

} // namespace rp

#endif // RP_LIB_RUNTIME_CPU_WRITTENPAGES_H
