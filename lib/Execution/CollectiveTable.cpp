// Reads a module's table of collectives for the runtime.

#include "CollectiveTable.h"

#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Collectives.h"

using namespace mlir;

namespace rp {
namespace {

/// The group that contains this rank. Every rank checks every group, so that
/// all report the same error.
FailureOr<Dims> groupFor(const CollectiveCall &call, const World &world) {
  Groups groups = decodeGroups(call.groups);
  if (groups.empty())
    groups.push_back(sequence(world.size));
  auto refuse = [&](const Twine &what) -> LogicalResult {
    return emitError(call.loc, what)
           << ", but there " << (world.size == 1 ? "is only " : "are ")
           << world.size << "; " << world.advice;
  };
  Dims mine{world.rank};
  int64_t named = 0;
  for (const Dims &group : groups) {
    if (int64_t last = *llvm::max_element(group); last >= world.size)
      return refuse("replica_groups names rank " + Twine(last) +
                    ", which needs " + Twine(last + 1) + " replicas");
    if (llvm::is_contained(group, world.rank))
      mine = group;
    named += std::ssize(group);
  }
  if (call.kind != CollectiveKind::AllGather)
    return mine;
  if (named < world.size)
    return refuse("the groups of an all_gather name " + Twine(named) +
                  " replicas");
  int64_t part = call.input.getDimSize(call.dim),
          whole = call.result.getDimSize(call.dim);
  if (whole != part * std::ssize(mine))
    return refuse("the result of an all_gather is for " + Twine(whole / part) +
                  " replicas");
  return mine;
}

} // namespace

LogicalResult checkCollectives(ArrayAttr table, const World &world) {
  return success(llvm::all_of(table, [&](Attribute entry) {
    return succeeded(groupFor(CollectiveCall::decode(entry), world));
  }));
}

llvm::Expected<std::unique_ptr<Collectives>>
linkCollectives(ArrayAttr table, World &world,
                function_ref<llvm::Expected<Combiner>(StringRef)> lookUp) {
  std::vector<Collective> collectives;
  for (Attribute entry : table) {
    CollectiveCall call = CollectiveCall::decode(entry);
    Combiner combine = nullptr;
    if (call.kind == CollectiveKind::AllReduce)
      if (llvm::Error error = lookUp(call.combiner).moveInto(combine))
        return error;
    collectives.push_back(
        {call.kind, *groupFor(call, world), call.input.getNumElements(),
         bytesOf(call.input.getElementType()),
         product(call.input.getShape().take_front(call.dim)), combine});
  }
  return Collectives::create(std::move(collectives), world);
}

} // namespace rp
