// Runs collectives among the ranks.

#ifndef RP_RUNTIME_DISTRIBUTED_COLLECTIVES_H
#define RP_RUNTIME_DISTRIBUTED_COLLECTIVES_H

#include "rp/Runtime/CallingConvention.h"
#include "rp/Runtime/Distributed/World.h"

namespace rp {

/// One collective of a program, as this rank takes part in it.
struct Collective {
  CollectiveKind kind;
  /// The ranks of this rank's group, in the order in which they are combined.
  llvm::SmallVector<int64_t> group;
  /// The size of this rank's input.
  int64_t elements, elementBytes;
  /// For an `all_gather`: the product of the sizes before the joined dimension.
  int64_t rows;
  /// For an `all_reduce`.
  Combiner combine;
};

/// Runs the collectives of one program.
class Collectives {
public:
  /// Generated code names a collective by its index in `table`.
  static llvm::Expected<std::unique_ptr<Collectives>>
  create(std::vector<Collective> table, World &world);

  /// Calls `program` in step with the other ranks. `program` may call `call`.
  llvm::Error run(llvm::function_ref<void()> program, uint64_t seedOffset);

  /// Implements `rp_collective`.
  static void call(int64_t number, char *input, char *result);

private:
  using BytesOfMember =
      llvm::function_ref<llvm::MutableArrayRef<char>(int64_t)>;

  Collectives(std::vector<Collective> table, World &world)
      : world(world), table(std::move(table)) {}

  /// This rank's position in the collective's group.
  int64_t placeIn(const Collective &collective) const;
  /// Sends `sent(member)` to each other member, and fills `received(member)`.
  void exchange(const Collective &collective, BytesOfMember sent,
                BytesOfMember received);
  void allReduce(const Collective &collective, char *input, char *result);
  void allGather(const Collective &collective, char *input, char *result);

  World &world;
  std::vector<Collective> table;
  std::vector<char> scratch;
  /// The number of elements combined so far in this run, plus a starting value
  /// that gives each run its own random bits.
  int64_t combined = 0;
};

} // namespace rp

#endif // RP_RUNTIME_DISTRIBUTED_COLLECTIVES_H
