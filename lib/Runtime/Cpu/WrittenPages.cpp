// Asks Linux which of this process's pages have been written. It uses the
// asynchronous write protection of Linux 6.7, which needs no privileges, no
// signal handler and no thread. See userfaultfd(2) and PAGEMAP_SCAN(2const).

#include "WrittenPages.h"

#include "rp/Runtime/Cpu/Machine.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rp {
namespace {

// The parts of the kernel's interface that older headers lack.
constexpr uint64_t protectsUnpopulated = 1 << 13,
                   protectsAsynchronously = 1 << 15;
constexpr uint64_t failsIfUnwatched = 1 << 1, pageIsWritten = 1 << 1;
struct PageScan {
  uint64_t size = sizeof(PageScan), flags, start, end, walkEnd = 0, regions,
           regionCount, mostPages = 0, inverted = 0, required, anyOf = 0,
           returned;
};
constexpr unsigned long scanPages = _IOWR('f', 16, PageScan);

/// The descriptors are -1 if the kernel cannot watch pages.
struct PageWatcher {
  static const PageWatcher &get() {
    static const PageWatcher watcher;
    return watcher;
  }

  PageWatcher()
      : faults(static_cast<int>(
            syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY))) {
    uffdio_api api{UFFD_API, protectsUnpopulated | protectsAsynchronously, 0};
    if (ioctl(faults, UFFDIO_API, &api) == 0)
      pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  }

  /// In the child of a fork, the descriptors still refer to the parent.
  bool works() const { return pagemap >= 0 && getpid() == owner; }

  int faults, pagemap = -1;
  pid_t owner = getpid();
};

std::optional<llvm::sys::TimePoint<>> whenModified(const std::string &path) {
  llvm::sys::fs::file_status status;
  if (llvm::sys::fs::status(path, status) || !is_regular_file(status))
    return std::nullopt;
  return status.getLastModificationTime();
}

llvm::StringRef pathIn(llvm::StringRef mapping) {
  return mapping.substr(mapping.find('/'));
}

/// The kernel's count of pinned pages leaves out those of a GPU's driver, and
/// those of io_uring in a privileged process.
bool mayPinPages(llvm::StringRef mapping) {
  llvm::StringRef path = pathIn(mapping);
  return mapping.ends_with("[io_uring]") ||
         (path.starts_with("/dev/") &&
          llvm::sys::fs::get_file_type(path) ==
              llvm::sys::fs::file_type::character_file);
}

} // namespace

// A write to a pinned page bypasses the page tables. Pinning a page that is
// already watched marks it, so this matters only when a watch starts.
std::string WatchedPages::readMappings() {
  std::string mappings = readSystemFile("/proc/self/maps"),
              status = readSystemFile("/proc/self/status");
  bool hasPinnedPages =
      !llvm::StringRef(status).split("VmPin:").second.ltrim().starts_with("0 ");
  return hasPinnedPages ||
                 llvm::any_of(llvm::split(mappings, '\n'), mayPinPages)
             ? ""
             : mappings;
}

std::optional<WatchedPages> WatchedPages::watch(llvm::StringRef pages,
                                                llvm::StringRef mappings) {
  const PageWatcher &watcher = PageWatcher::get();
  if (!watcher.works() || mappings.empty())
    return std::nullopt;
  WatchedPages watched;
  watched.pages = pages;
  auto start = reinterpret_cast<uint64_t>(pages.data());
  // Each line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
  for (llvm::StringRef line : llvm::split(mappings, '\n')) {
    uint64_t first = 0, end = 0;
    if (line.consumeInteger(16, first) || !line.consume_front("-") ||
        line.consumeInteger(16, end) || end <= start ||
        first >= start + pages.size())
      continue;
    if (!line.drop_front().split(' ').first.ends_with("p"))
      return std::nullopt;
    if (std::string path = pathIn(line).str(); !path.empty()) {
      std::optional<llvm::sys::TimePoint<>> modified = whenModified(path);
      if (!modified)
        return std::nullopt;
      watched.files.emplace_back(path, *modified);
    }
  }
  uffdio_register registration{
      {start, pages.size()}, UFFDIO_REGISTER_MODE_WP, 0};
  uffdio_writeprotect protection{registration.range,
                                 UFFDIO_WRITEPROTECT_MODE_WP};
  if (ioctl(watcher.faults, UFFDIO_REGISTER, &registration) != 0 ||
      ioctl(watcher.faults, UFFDIO_WRITEPROTECT, &protection) != 0)
    return std::nullopt;
  return watched;
}

bool WatchedPages::areUntouched() const {
  const PageWatcher &watcher = PageWatcher::get();
  std::array<uint64_t, 3> firstWritten{};
  PageScan scan{.flags = failsIfUnwatched,
                .start = reinterpret_cast<uint64_t>(pages.begin()),
                .end = reinterpret_cast<uint64_t>(pages.end()),
                .regions = reinterpret_cast<uint64_t>(firstWritten.data()),
                .regionCount = 1,
                .required = pageIsWritten,
                .returned = pageIsWritten};
  return watcher.works() && ioctl(watcher.pagemap, scanPages, &scan) == 0 &&
         scan.walkEnd == scan.end && llvm::all_of(files, [](const auto &file) {
           return whenModified(file.first) == file.second;
         });
}

} // namespace rp
