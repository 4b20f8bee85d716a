// Runs collectives among the ranks.

#ifndef RP_DISTRIBUTED_COLLECTIVES_H
#define RP_DISTRIBUTED_COLLECTIVES_H

#include "rp/Arrays/Array.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Distributed/World.h"

namespace rp {

/// Runs the collectives that a module's `rp.collectives` lists.
class Collectives {
public:
  using Combiner = void (*)(const char *, const char *, const int64_t *,
                            char *);

  /// Refuses groups that do not fit `world`, and then returns null.
  static std::unique_ptr<Collectives> create(ArrayAttr table, World &world);

  /// Finds the compiled function of each `all_reduce`.
  llvm::Error link(function_ref<llvm::Expected<Combiner>(StringRef)> lookup);

  /// Calls `program` in step with the other ranks. It may call `call`.
  llvm::Error run(function_ref<void()> program, uint64_t seedOffset);

  /// What generated code calls.
  static void call(int64_t number, char *input, char *result);

private:
  struct Entry {
    CollectiveCall call;
    /// This rank's group, and its place there.
    Dims group;
    int64_t place;
    Combiner combine = nullptr;
  };

  explicit Collectives(World &world) : world(world) {}

  /// Sends `sent(member)` to each other member, and fills `received(member)`.
  void exchange(const Entry &entry,
                function_ref<MutableArrayRef<char>(int64_t)> sent,
                function_ref<MutableArrayRef<char>(int64_t)> received);
  void allReduce(const Entry &entry, char *input, char *result);
  void allGather(const Entry &entry, char *input, char *result);

  World &world;
  std::vector<Entry> entries;
  Array scratch;
  /// How many elements have been combined in this run, plus a start that gives
  /// each run its own random bits.
  int64_t combined = 0;
};

} // namespace rp

#endif // RP_DISTRIBUTED_COLLECTIVES_H
