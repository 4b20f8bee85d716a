// Machine code that is kept on disk between processes.

#ifndef RP_LIB_EXECUTION_CODECACHE_H
#define RP_LIB_EXECUTION_CODECACHE_H

#include "llvm/IR/Module.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

/// The cache file for one module's object code. Its name is a hash of all input
/// to LLVM, so no release or option can make an entry stale.
class CacheEntry {
public:
  /// `settings` describes everything besides `module` that affects the code.
  CacheEntry(llvm::StringRef folder, const llvm::Module &module,
             llvm::StringRef settings);

  /// Null if the file is missing or damaged.
  std::unique_ptr<llvm::MemoryBuffer> read() const;
  /// Writes the file atomically, and evicts old entries if the cache is full.
  llvm::Error write(llvm::StringRef object) const;

private:
  std::string sealOf(llvm::StringRef object) const;

  std::string folder, key, path;
};

} // namespace rp

#endif // RP_LIB_EXECUTION_CODECACHE_H
