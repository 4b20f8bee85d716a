// How much memory this process may have.

#include "rp/Arrays/Array.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <sys/resource.h>
#include <unistd.h>

using namespace mlir;

namespace rp {
namespace {

std::string contentsOf(const Twine &path) {
  auto file = llvm::MemoryBuffer::getFileAsStream(path);
  return file ? (*file)->getBuffer().trim().str() : "";
}

/// The least of the machine's memory, `ulimit -v`, and the limits of the
/// process's control groups, past which the kernel would kill it.
uint64_t findLimit() {
  rlimit space{};
  getrlimit(RLIMIT_AS, &space);
  uint64_t limit = std::min<uint64_t>(
      sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), space.rlim_cur);
  std::string groups = contentsOf("/proc/self/cgroup");
  for (auto [marker, root, file] :
       {std::tuple{"0::", "", "/memory.max"},
        {":memory:", "/memory", "/memory.limit_in_bytes"}})
    for (StringRef group =
             StringRef(groups).split(marker).second.split('\n').first;
         !group.empty(); group = llvm::sys::path::parent_path(group))
      if (uint64_t bytes = 0;
          !StringRef(contentsOf(Twine("/sys/fs/cgroup") + root + group + file))
               .getAsInteger(10, bytes))
        limit = std::min(limit, bytes);
  return limit;
}

} // namespace

llvm::Error checkMemory(uint64_t bytes) {
  static const uint64_t limit = findLimit();
  if (bytes > limit)
    return llvm::createStringError(llvm::formatv(
        "{0:N} bytes of memory are needed, but this process can have {1:N}",
        bytes, limit));
  return llvm::Error::success();
}

} // namespace rp
