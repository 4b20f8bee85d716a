// The host's CPU, and how much of the machine this process may use.

#ifndef RP_RUNTIME_CPU_MACHINE_H
#define RP_RUNTIME_CPU_MACHINE_H

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>

namespace rp {

/// The host's CPU. It is queried once, because each query is slow in a virtual
/// machine.
struct HostCpu {
  static const HostCpu &get();

  /// Whether the CPU has the feature that LLVM calls `feature`.
  bool has(llvm::StringRef feature) const { return features.lookup(feature); }

  llvm::StringRef name;
  llvm::StringMap<bool> features;
  int64_t l2CacheBytes;
};

/// The tightest limits of the process's control groups (cgroup v1 or v2).
struct GroupLimits {
  /// `/proc` and `/sys` are looked for under `root`.
  static GroupLimits read(llvm::StringRef root = "");

  /// A quota of CPU time counts as the number of cores needed to use it up.
  uint64_t bytes = UINT64_MAX, cores = UINT64_MAX;
};

/// The least of the machine's memory, `ulimit -v`, and the cgroup limit, past
/// which the kernel would kill the process.
uint64_t usableBytes();
/// How much of that is not taken by memory that the kernel cannot reclaim.
uint64_t availableBytes();
/// Returns an error if `bytes` exceeds `usableBytes()`.
llvm::Error checkMemory(uint64_t bytes);

constexpr uint64_t hugePage = 2 << 20;
/// Asks for huge pages wherever they fit in this new memory. They avoid most of
/// a large array's page faults and TLB misses.
void preferHugePages(void *memory, size_t bytes);
/// The number of cores that the process may run on, within its cgroup quota.
int usableCores();
/// The text of a file in `/proc` or `/sys`, or nothing if it cannot be read.
std::string readSystemFile(const llvm::Twine &path);

} // namespace rp

#endif // RP_RUNTIME_CPU_MACHINE_H
