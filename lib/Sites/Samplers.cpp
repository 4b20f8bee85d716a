// Identifies the ops that belong to `jax.random`'s samplers.

#include "rp/Sites/Samplers.h"

#include "rp/Dialect/RP/Marks.h"

using namespace mlir;

namespace rp {
namespace {

/// `_f` and `_t` are omitted. A function with either name is more likely to be
/// the user's, and JAX's versions only combine the results of other samplers.
constexpr StringLiteral samplerNames[] = {"_ball",
                                          "_bernoulli",
                                          "_beta",
                                          "_binomial",
                                          "_cauchy",
                                          "_chisquare",
                                          "_dirichlet",
                                          "_double_sided_maxwell",
                                          "_exponential",
                                          "_gamma",
                                          "_gamma_approx",
                                          "_generalized_normal",
                                          "_geometric",
                                          "_gumbel",
                                          "_laplace",
                                          "_logistic",
                                          "_lognormal",
                                          "_maxwell",
                                          "_multivariate_normal",
                                          "_normal",
                                          "_normal_real",
                                          "_orthogonal",
                                          "_pareto",
                                          "_poisson",
                                          "_poisson_approx",
                                          "_rademacher",
                                          "_rayleigh",
                                          "_triangular",
                                          "_truncated_normal",
                                          "_uniform",
                                          "_wald",
                                          "_weibull_min"};

bool isKey(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() > 0 &&
         tensor.getElementType().isUnsignedInteger(32);
}

} // namespace

bool isSamplerName(StringRef name) {
  return llvm::is_contained(samplerNames, name.rtrim("._0123456789"));
}

bool isSampler(StringRef name, TypeRange arguments) {
  return isSamplerName(name) && llvm::any_of(arguments, isKey);
}

bool isInSampler(Operation *op) {
  return hasMark(takesMarks(op) ? op : op->getParentOp(), mark::sampler);
}

bool feedsOnlySamplers(Value value) {
  // Look through fusions, since XLA mixes a sampler's ops with others in them.
  // Also look through the views and copies that XLA adds, which have no origin.
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size(); ++i)
    for (OpOperand &use : reached[i].getUses()) {
      Operation *user = use.getOwner();
      if (auto fusion = dyn_cast<FusionOp>(user))
        reached.insert(fusion.getBody().getArgument(use.getOperandNumber()));
      else if (isa<ReturnOp>(user) && isa<FusionOp>(user->getParentOp()))
        reached.insert(user->getParentOp()->getResult(use.getOperandNumber()));
      else if (isInSampler(user))
        continue;
      else if (isView(user) || isa<CopyOp>(user))
        reached.insert(user->getResult(0));
      else
        return false;
    }
  return true;
}

} // namespace rp
