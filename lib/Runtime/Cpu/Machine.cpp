// The host's CPU, and how much of the machine this process may use.

#include "rp/Runtime/Cpu/Machine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Threading.h"
#include "llvm/TargetParser/Host.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

using namespace llvm;

namespace rp {
namespace {

/// "max", -1 and a missing file all mean no limit.
std::optional<uint64_t> limitIn(StringRef text) {
  uint64_t number = 0;
  return text.getAsInteger(10, number) ? std::nullopt : std::optional(number);
}

const GroupLimits &ownLimits() {
  static const GroupLimits limits = GroupLimits::read();
  return limits;
}

} // namespace

GroupLimits GroupLimits::read(StringRef root) {
  GroupLimits limits;
  std::string lines = readSystemFile(root + "/proc/self/cgroup");
  for (StringRef line : split(lines, '\n')) {
    auto [controllers, own] = line.split(':').second.split(':');
    bool isUnified = controllers.empty();
    for (StringRef group = own; !group.empty();
         group = sys::path::parent_path(group)) {
      auto file = [&, controllers = controllers](StringRef name) {
        return readSystemFile(root + "/sys/fs/cgroup/" + controllers + group +
                              "/" + name);
      };
      if (auto bytes =
              limitIn(file(isUnified ? "memory.max" : "memory.limit_in_bytes")))
        limits.bytes = std::min(limits.bytes, *bytes);
      std::string share = isUnified ? file("cpu.max")
                                    : file("cpu.cfs_quota_us") + " " +
                                          file("cpu.cfs_period_us");
      auto quota = limitIn(StringRef(share).split(' ').first),
           period = limitIn(StringRef(share).split(' ').second);
      if (quota && period && *quota > 0 && *period > 0)
        limits.cores = std::min(limits.cores, divideCeil(*quota, *period));
    }
  }
  return limits;
}

uint64_t usableBytes() {
  rlimit space{};
  getrlimit(RLIMIT_AS, &space);
  return std::min<uint64_t>(
      {static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)),
       space.rlim_cur, ownLimits().bytes});
}

uint64_t availableBytes() {
  std::string figures = readSystemFile("/proc/meminfo");
  StringRef rest = StringRef(figures).split("MemAvailable:").second.ltrim();
  uint64_t kibibytes = 0;
  return std::min(usableBytes(), rest.consumeInteger(10, kibibytes)
                                     ? UINT64_MAX
                                     : kibibytes << 10);
}

Error checkMemory(uint64_t bytes) {
  static const uint64_t limit = usableBytes();
  if (bytes > limit)
    return createStringError(formatv(
        "{0:N} bytes of memory are needed, but this process can have {1:N}",
        bytes, limit));
  return Error::success();
}

void preferHugePages(void *memory, size_t bytes) {
  if (std::align(hugePage, hugePage, memory, bytes))
    madvise(memory, alignDown(bytes, hugePage), MADV_HUGEPAGE);
}

const HostCpu &HostCpu::get() {
  static const HostCpu host{sys::getHostCPUName(), sys::getHostCPUFeatures(),
                            sysconf(_SC_LEVEL2_CACHE_SIZE)};
  return host;
}

int usableCores() {
  return static_cast<int>(std::min<uint64_t>(
      hardware_concurrency().compute_thread_count(), ownLimits().cores));
}

std::string readSystemFile(const Twine &path) {
  auto file = MemoryBuffer::getFileAsStream(path);
  return file ? (*file)->getBuffer().trim().str() : "";
}

} // namespace rp
