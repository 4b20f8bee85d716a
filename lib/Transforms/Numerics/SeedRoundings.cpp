// --rp-seed-roundings: gives each stochastic op its own stream of random bits.

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_SEEDROUNDINGSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// An inner loop's count starts at the outer count times this odd number, so
/// that the counts of different outer iterations lie far apart.
constexpr auto nestingFactor = static_cast<int64_t>(0x9E3779B97F4A7C15);

class RunCounts {
public:
  /// The iteration counter of the loop around `op`, or null outside any loop.
  Value countFor(Operation *op) {
    Region *region = op->getParentRegion();
    while (region && !isa<WhileOp>(region->getParentOp()))
      region = region->getParentRegion();
    if (!region)
      return {};
    auto loop = cast<WhileOp>(region->getParentOp());
    unsigned regionNumber = region->getRegionNumber();
    if (!counted.contains(loop))
      loop = addCount(loop);
    return loop->getRegion(regionNumber).getArguments().back();
  }

private:
  WhileOp addCount(WhileOp loop) {
    Value outer = countFor(loop);
    TensorBuilder b(loop);
    Value first =
        outer ? b.make<MultiplyOp>(outer, b.integer(outer, nestingFactor))
              : b.splat(scalarOf(b.getI64Type()), b.getI64IntegerAttr(0));
    SmallVector<Value> inputs(loop.getInputs());
    inputs.push_back(first);
    WhileOp rebuilt = rebuildWhile(b, loop, inputs);
    loop.replaceAllUsesWith(rebuilt.getResults().drop_back());
    loop.erase();

    rebuilt.getCond().addArgument(first.getType(), b.getLoc());
    Value count = rebuilt.getBody().addArgument(first.getType(), b.getLoc());
    Operation *end = rebuilt.getBody().front().getTerminator();
    b.setInsertionPoint(end);
    end->insertOperands(end->getNumOperands(),
                        b.make<AddOp>(count, b.integer(count, 1)));
    counted.insert(rebuilt);
    return rebuilt;
  }

  DenseSet<Operation *> counted;
};

struct SeedRoundingsPass : impl::SeedRoundingsPassBase<SeedRoundingsPass> {
  using SeedRoundingsPassBase::SeedRoundingsPassBase;

  void runOnOperation() override {
    seedRoundings(getOperation(), seed, [](Operation *) { return true; });
  }
};

} // namespace

void seedRoundings(ModuleOp module, uint64_t seed,
                   function_ref<bool(Operation *)> isChosen) {
  SmallVector<Operation *> unnumbered;
  int64_t nextSite = 0;
  module.walk([&](Operation *op) {
    if (!isStochastic(op) || !isChosen(op))
      return;
    if (!op->getAttr(seedAttrName))
      op->setAttr(seedAttrName,
                  Builder(op).getI64IntegerAttr(static_cast<int64_t>(seed)));
    if (auto site = op->getAttrOfType<IntegerAttr>(siteAttrName))
      nextSite = std::max(nextSite, site.getInt() + 1);
    else
      unnumbered.push_back(op);
  });

  RunCounts counts;
  for (Operation *op : unnumbered) {
    op->setAttr(siteAttrName, Builder(op).getI64IntegerAttr(nextSite++));
    if (getRunCount(op) || op->getParentOfType<FusionOp>() ||
        op->getParentOfType<AllReduceOp>())
      continue;
    if (Value count = counts.countFor(op))
      op->insertOperands(op->getNumOperands(), count);
  }
}

} // namespace rp
