// The type rules of collectives.

#include "Check.h"
#include "rp/Dialect/RP/Collectives.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t noReplica = -1;

template <typename Op>
LogicalResult checkGroups(const Check &check, Op op) {
  DenseIntElementsAttr table = op.getReplicaGroups();
  if (!table.empty() && table.getType().getRank() != 2)
    return check.fail("needs a row of replica_groups for each group, not a ",
                      table.getType());
  llvm::SmallSetVector<int64_t, 8> seen;
  if (table.size() > maxReplicas)
    return check.fail("has more than ", maxReplicas, " replicas in its groups");
  for (int64_t id : table.getValues<int64_t>()) {
    if (id < noReplica || id >= maxReplicas)
      return check.fail("has the replica id ", id, "; ids run from 0 to ",
                        maxReplicas - 1);
    if (id != noReplica && !seen.insert(id))
      return check.fail("has replica ", id, " twice in its replica_groups");
  }
  if (op.getUseGlobalDeviceIds() &&
      (!op.getChannelHandleAttr() || op.getChannelHandleAttr().getHandle() < 1))
    return check.fail("needs a positive channel for use_global_device_ids");
  if (op.getInputs().empty())
    return check.fail("needs at least one operand");
  return success();
}

} // namespace

DenseIntElementsAttr encodeGroups(MLIRContext *context, ArrayRef<Dims> groups) {
  int64_t width = 0;
  for (const Dims &group : groups)
    width = std::max(width, std::ssize(group));
  Dims ids;
  for (const Dims &group : groups) {
    ids.append(group);
    ids.append(width - group.size(), noReplica);
  }
  return DenseIntElementsAttr::get(
      RankedTensorType::get({std::ssize(groups), width},
                            IntegerType::get(context, 64)),
      ids);
}

Groups decodeGroups(DenseIntElementsAttr table) {
  Groups groups;
  for (auto [position, id] : llvm::enumerate(table.getValues<int64_t>())) {
    if (position % table.getType().getDimSize(1) == 0)
      groups.emplace_back();
    if (id != noReplica)
      groups.back().push_back(id);
  }
  llvm::erase(groups, Dims());
  return groups;
}

int64_t AllReduceOp::countRuns(unsigned) {
  return llvm::sum_of(llvm::map_range(getInputs(), countOf));
}

RP_INFER(AllReduceOp) {
  RP_REQUIRE(checkGroups(check, op));
  Type element = elementOf(op.getInputs().front()), scalar = scalarOf(element);
  for (Value input : op.getInputs()) {
    RP_REQUIRE(check.type("an operand's element", elementOf(input), element));
    results.push_back(input.getType());
  }
  return check.signature(op.getBody(), {scalar, scalar}, scalar);
}

LogicalResult AllGatherOp::verify() {
  Check check(*this);
  RP_REQUIRE(checkGroups(check, *this));
  RP_REQUIRE(check.length("results", getNumResults(), getNumOperands()));
  Groups groups = decodeGroups(getReplicaGroups());
  for (const Dims &group : groups)
    RP_REQUIRE(check.length("replicas in a group", group.size(),
                            std::ssize(groups.front())));
  auto dim = static_cast<int64_t>(getAllGatherDim());
  for (auto [input, result] : llvm::zip(getInputs(), getResults())) {
    RP_REQUIRE(check.dims("dimensions", dim, rankOf(input)));
    RP_REQUIRE(check.length("dimensions of a result", shapeOf(result).size(),
                            rankOf(input)));
    Dims shape(shapeOf(input));
    shape[dim] *=
        groups.empty()
            ? std::max<int64_t>(
                  shapeOf(result)[dim] / std::max<int64_t>(shape[dim], 1), 1)
            : std::ssize(groups.front());
    RP_REQUIRE(
        check.type("a result", result.getType(), typeOf(input).clone(shape)));
  }
  return success();
}

RP_INFER(ReplicaIdOp) {
  return infers(
      results, {},
      IntegerType::get(check.getContext(), 32, IntegerType::Unsigned));
}

} // namespace rp
