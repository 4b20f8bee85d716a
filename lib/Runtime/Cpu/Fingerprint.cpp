// Tells whether large arrays have changed. Hashing a model's weights takes
// several times as long as multiplying a token by their codes, so the hash of
// an array's whole pages is kept for as long as nothing writes to them.

#include "rp/Runtime/Cpu/Fingerprint.h"

#include "WrittenPages.h"

#include "rp/Runtime/Cpu/Threads.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/Support/Alignment.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/xxhash.h"

#include <map>
#include <mutex>

using namespace llvm;

namespace rp {
namespace {

/// A smaller array is hashed faster than the kernel answers.
constexpr size_t leastWatchedBytes = 64 << 10;

/// The whole pages within an array, or nothing if they are few.
StringRef wholePagesOf(StringRef array) {
  size_t page = sys::Process::getPageSizeEstimate();
  StringRef rest = array.substr(offsetToAlignedAddr(array.data(), Align(page)));
  return rest.take_front(
      rest.size() < leastWatchedBytes ? 0 : alignDown(rest.size(), page));
}

std::vector<uint64_t> hashEach(ArrayRef<StringRef> arrays) {
  constexpr size_t blockBytes = 1 << 20;
  std::vector<StringRef> blocks;
  for (StringRef array : arrays)
    for (; !array.empty(); array = array.substr(blockBytes))
      blocks.push_back(array.take_front(blockBytes));
  std::vector<uint64_t> ofBlocks(blocks.size()), hashes;
  runTasks(std::ssize(blocks), [&](int64_t block) {
    ofBlocks[block] = xxh3_64bits(blocks[block]);
  });
  ArrayRef<uint64_t> rest = ofBlocks;
  for (StringRef array : arrays) {
    size_t count = divideCeil(array.size(), blockBytes);
    hashes.push_back(hash_combine_range(rest.take_front(count)));
    rest = rest.drop_front(count);
  }
  return hashes;
}

/// The last hash of each run of pages. The marks of written pages belong to the
/// process, so all programs share one such table, and its runs never overlap.
class PageHashes {
public:
  /// Returns nullopt for each run that must be hashed again.
  std::vector<std::optional<uint64_t>> lookUp(ArrayRef<StringRef> runs) const {
    std::vector<std::optional<uint64_t>> hashes(runs.size());
    runTasks(std::ssize(runs), [&](int64_t number) {
      if (const Entry *entry = find(runs[number]);
          entry && entry->watched && entry->watched->areUntouched())
        hashes[number] = entry->hash;
    });
    return hashes;
  }

  /// Pages are watched once they have had one hash twice in a row, so weights
  /// that change at every call do not pay for the faults.
  void record(StringRef run, uint64_t hash) {
    const Entry *before = find(run);
    Entry entry{run.begin(), hash, before && before->isRefused};
    if (before && before->hash == hash && !entry.isRefused) {
      if (!mappings)
        mappings = WatchedPages::readMappings();
      entry.watched = WatchedPages::watch(run, *mappings);
      entry.isRefused = !entry.watched;
    }
    auto other = byEnd.upper_bound(run.begin());
    while (other != byEnd.end() && other->second.begin < run.end())
      other = byEnd.erase(other);
    byEnd.emplace(run.end(), std::move(entry));
  }

  std::mutex mutex;
  /// The process's mappings, if they have been read for the current arrays.
  std::optional<std::string> mappings;

private:
  struct Entry {
    const char *begin;
    uint64_t hash;
    bool isRefused;
    std::optional<WatchedPages> watched = std::nullopt;
  };

  const Entry *find(StringRef run) const {
    auto found = byEnd.find(run.end());
    return found != byEnd.end() && found->second.begin == run.begin()
               ? &found->second
               : nullptr;
  }

  std::map<const char *, Entry> byEnd;
};

} // namespace

uint64_t fingerprintOf(ArrayRef<StringRef> arrays) {
  static PageHashes table;
  std::scoped_lock lock(table.mutex);
  std::vector<StringRef> runs, unknown;
  for (StringRef array : arrays) {
    StringRef run = wholePagesOf(array);
    if (!run.empty())
      runs.push_back(run);
    unknown.push_back(array.take_front(run.begin() - array.begin()));
    unknown.push_back(array.take_back(array.end() - run.end()));
  }
  size_t edges = unknown.size();
  std::vector<std::optional<uint64_t>> known = table.lookUp(runs);
  for (auto [run, hash] : zip(runs, known))
    if (!hash)
      unknown.push_back(run);

  std::vector<uint64_t> hashes = hashEach(unknown);
  hash_code all = hash_combine_range(ArrayRef(hashes).take_front(edges));
  ArrayRef<uint64_t> fresh = ArrayRef(hashes).drop_front(edges);
  for (auto [run, hash] : zip(runs, known)) {
    if (!hash)
      table.record(run, hash.emplace(fresh.consume_front()));
    all = hash_combine(all, *hash);
  }
  table.mappings.reset();
  return all;
}

} // namespace rp
