// Compares a model's weights with the reference's, layer by layer.

#include "WeightComparison.h"

#include "../../Core/Metrics/Statistics.h"

#include "rp/Sites/Names.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Inputs.h"

using namespace mlir;

namespace rp {
namespace {

/// The dimensions of a weight that run along its inputs, or along a table's
/// channels.
Dims columnDimsOf(OpOperand &use) {
  Operation *op = use.getOwner();
  int64_t rank = rankOf(use.get());
  if (isa<ConvolutionOp, GatherOp>(op))
    return rank > 0 ? sequence(rank - 1, 1) : Dims();
  return Dims(summedDimsOf(op, use.getOperandNumber()));
}

Dims matrixShapeOf(OpOperand &use) {
  ArrayRef<int64_t> shape = shapeOf(use.get());
  Dims columns = columnDimsOf(use);
  return {product(pick(shape, otherDims(std::ssize(shape), columns))),
          product(pick(shape, columns))};
}

/// Uses are paired in order, if a layer has the same shapes in both models.
DenseMap<OpOperand *, Counterpart> pairUses(const ModelView &model,
                                            const ModelView &reference,
                                            ArrayRef<WeightPart> parts) {
  llvm::StringMap<std::array<SmallVector<OpOperand *>, 2>> byLayer;
  for (const ModelView *side : {&model, &reference})
    for (OpOperand *use : side->fixed.weightUses)
      byLayer[side->structure.layerOf(use->getOwner())][side == &reference]
          .push_back(use);
  DenseMap<OpOperand *, Counterpart> pairs;
  for (const auto &[layer, uses] : byLayer)
    if (std::ranges::equal(uses[0], uses[1], [](OpOperand *x, OpOperand *y) {
          return matrixShapeOf(*x) == matrixShapeOf(*y);
        }))
      for (auto [own, other] : llvm::zip_equal(uses[0], uses[1]))
        pairs[own] = {other->get(), other};
  llvm::StringMap<Value> wholes;
  for (Value argument :
       reference.structure.function->getRegion(0).getArguments())
    if (isFloat(elementOf(argument)) && rankOf(argument) == 3)
      wholes[pathOf(argument)] = argument;
  for (const WeightPart &part : parts)
    if (Value whole = wholes.lookup(part.whole))
      for (OpOperand *own : byLayer[part.layer][0]) {
        Dims matrix = matrixShapeOf(*own);
        ArrayRef<int64_t> shape = shapeOf(whole);
        if (part.expert < shape[0] && part.firstRow + matrix[0] <= shape[1] &&
            matrix[1] == shape[2])
          pairs[own] = {whole, nullptr, &part, matrix[0]};
      }
  return pairs;
}

/// The largest relative error of a cast to the narrowest of these float types.
double castErrorOf(ArrayRef<Type> types) {
  unsigned digits = 64;
  for (Type type : types)
    digits = std::min(digits, cast<FloatType>(type).getFPMantissaWidth());
  return std::ldexp(1, -static_cast<int>(digits));
}

/// For each float weight that the reference has under the same name, whether
/// the two differ.
DenseMap<Value, bool> compareArguments(const ModelView &model,
                                       const ModelView &reference) {
  auto floatWeightsOf = [](const ModelView &side) {
    func::FuncOp function = side.structure.function;
    return llvm::filter_to_vector(function.getArguments(), [](Value x) {
      return isWeightArgument(x) && isFloat(elementOf(x)) && !pathOf(x).empty();
    });
  };
  llvm::StringMap<BlockArgument> theirs;
  for (BlockArgument argument : floatWeightsOf(reference))
    theirs[pathOf(argument)] = argument;
  DenseMap<Value, bool> differs;
  for (BlockArgument own : floatWeightsOf(model))
    if (BlockArgument other = theirs.lookup(pathOf(own));
        other && shapeOf(other) == shapeOf(own))
      differs[own] =
          distanceOf(model.inputs[own.getArgNumber()],
                     reference.inputs[other.getArgNumber()])
              .relative() > castErrorOf({elementOf(own), elementOf(other)});
  return differs;
}

/// How well a weight is explained as the reference's, with a factor for each
/// row or column. The figures are sums of squares.
struct WeightFit {
  /// Whether the factors along `dim` explain more than noise would let them,
  /// once the other dimension has had its own.
  bool isRescaledAlong(int64_t dim) const {
    constexpr double leastShare = 0.1, noiseFactor = 4;
    auto [before, after] = residuals[dim];
    double needed =
        leastShare + noiseFactor / static_cast<double>(shape[1 - dim]);
    return differs && after < (1 - needed) * before;
  }

  Dims shape;
  bool differs = false;
  double norm = 0, gap = 0, factor = 1;
  /// For rows and for columns: the residual without their factors, and with.
  std::array<std::pair<double, double>, 2> residuals = {};
};

void watchFit(WeightProbe &probe, Value own, Value theirs, double castError,
              WeightFit &fit) {
  TensorBuilder &b = probe.b;
  auto sum = [&](Value x, ArrayRef<int64_t> dims) {
    return b.reduce(AddOp::getOperationName(), x,
                    b.splat(scalarOf(elementOf(x)), b.getF32FloatAttr(0)),
                    dims);
  };
  auto times = [&](Value x, Value y) { return b.make<MultiplyOp>(x, y); };
  auto finite = [&](Value x) {
    return b.make<SelectOp>(b.make<IsFiniteOp>(x), x, b.real(x, 0));
  };
  auto residual = [&](Value x, Value y) {
    Value gap = b.make<SubtractOp>(x, y);
    return sum(sum(times(gap, gap), 1), 0);
  };
  probe.watch(residual(own, theirs), sum(sum(times(theirs, theirs), 1), 0),
              [&fit, castError](const ArrayView &gap, const ArrayView &norm) {
                fit.norm = norm.valueAt(0);
                fit.gap = gap.valueAt(0);
                fit.differs = !(fit.gap <= castError * castError * fit.norm);
              });
  own = finite(own);
  Value overlap = sum(sum(times(own, theirs), 1), 0);
  probe.watch(overlap, sum(sum(times(theirs, theirs), 1), 0),
              [&fit](const ArrayView &product, const ArrayView &norm) {
                fit.factor = product.valueAt(0) / norm.valueAt(0);
              });
  // Gives `x` the least-squares factor for each index of `dim`.
  auto fitted = [&](Value x, int64_t dim) {
    Value factors = b.make<DivideOp>(sum(times(own, x), 1 - dim),
                                     sum(times(x, x), 1 - dim));
    return times(x, b.broadcast(finite(factors), shapeOf(x), dim));
  };
  for (int64_t dim : {0, 1}) {
    Value without = fitted(theirs, 1 - dim);
    probe.watch(residual(own, without), residual(own, fitted(without, dim)),
                [&fit, dim](const ArrayView &before, const ArrayView &after) {
                  fit.residuals[dim] = {before.valueAt(0), after.valueAt(0)};
                });
  }
}

/// The weight arguments that each layer reads.
llvm::StringMap<SetVector<Value>> weightsByLayer(const ModelView &model) {
  llvm::StringMap<SetVector<Value>> weights;
  func::FuncOp function = model.structure.function;
  for (Operation &op : function.front().without_terminator())
    if (op.getNumResults() > 0 && !model.fixed.contains(op.getResult(0)))
      for (Value input : inputsOf(&op))
        if (model.fixed.contains(input))
          for (Value source : sourcesOf(input))
            if (isWeightArgument(source))
              weights[model.structure.layerOf(&op)].insert(source);
  return weights;
}

} // namespace

Value asMatrix(TensorBuilder &b, Value weight, OpOperand &use) {
  Dims columns = columnDimsOf(use),
       order = joined(otherDims(rankOf(weight), columns), columns);
  if (!llvm::is_sorted(order))
    weight = b.make<TransposeOp>(weight, order);
  return b.reshape(weight, matrixShapeOf(use));
}

Value Counterpart::asMatrix(WeightProbe &probe,
                            const ModelView &reference) const {
  TensorBuilder &b = probe.b;
  Value x = probe.compute(reference, weight);
  if (use)
    return rp::asMatrix(b, x, *use);
  x = b.slice(x, 0, part->expert, part->expert + 1);
  x = b.slice(x, 1, part->firstRow, part->firstRow + rows);
  return b.reshape(x, shapeOf(x).drop_front());
}

FailureOr<WeightComparison>
WeightComparison::of(const ModelView &model, const ModelView &reference,
                     ArrayRef<WeightPart> parts,
                     const PipelineOptions &pipeline) {
  const LayerStructure &structure = model.structure;
  WeightComparison found;
  found.counterparts = pairUses(model, reference, parts);
  DenseMap<Value, bool> differs = compareArguments(model, reference);
  llvm::StringMap<SetVector<Value>> weights = weightsByLayer(model);
  for (const auto &[layer, arguments] : weights)
    if (llvm::any_of(arguments, [&](Value x) { return differs.lookup(x); }))
      found.differing.insert(layer);

  WeightProbe probe(structure.function->getContext());
  std::map<OpOperand *, WeightFit> fits;
  for (OpOperand *use : model.fixed.weightUses) {
    Counterpart other = found.counterparts.lookup(use);
    Value own = behindViews(use->get());
    if (!other.weight || countOf(own) == 0 || !differs.lookup_or(own, true))
      continue;
    Value theirs = behindViews(other.weight);
    // The types that the two are stored in, unless those are codes.
    SmallVector<Type> types{probe.b.getF32Type()};
    for (Value x : {own, theirs})
      if (isFloat(elementOf(x)) && bitsOf(elementOf(x)) >= 16)
        types.push_back(elementOf(x));
    fits[use].shape = matrixShapeOf(*use);
    Value matrix = asMatrix(probe.b, probe.compute(model, use->get()), *use);
    watchFit(probe, matrix, other.asMatrix(probe, reference),
             castErrorOf(types), fits[use]);
  }
  if (failed(probe.run(pipeline)))
    return failure();

  llvm::StringSet<> withMatrices, withRescaledRows;
  for (OpOperand *use : model.fixed.weightUses)
    withMatrices.insert(structure.layerOf(use->getOwner()));
  for (const auto &[use, fit] : fits) {
    StringRef layer = structure.layerOf(use->getOwner());
    if (fit.differs)
      found.differing.insert(layer);
    if (fit.isRescaledAlong(0))
      withRescaledRows.insert(layer);
    found.factors[layer] = fit.factor;
  }

  DenseSet<OpOperand *> undoing;
  // A damaged layer can look rescaled too. So a layer counts only if the next
  // one is rescaled as well, or has weights that cannot be compared.
  for (OpOperand *use : model.fixed.weightUses) {
    Operation *op = use->getOwner();
    bool undoes = fits.contains(use) && fits[use].isRescaledAlong(1);
    if (!isContraction(op) || (!undoes && found.counterparts.contains(use)))
      continue;
    auto isProducer = [&](Value x) {
      StringRef layer = structure.layerOf(x.getDefiningOp());
      return x.getDefiningOp() && layer != structure.layerOf(op) &&
             weights.contains(layer);
    };
    for (Value source :
         sourcesOf(op->getOperand(1 - use->getOperandNumber()), isProducer)) {
      StringRef layer = structure.layerOf(source.getDefiningOp());
      if (isProducer(source) && found.differing.contains(layer) &&
          (!withMatrices.contains(layer) ||
           (undoes && withRescaledRows.contains(layer)))) {
        found.rescaled.insert(layer);
        undoing.insert(use);
      }
    }
  }
  for (const auto &[use, fit] : fits) {
    StringRef layer = structure.layerOf(use->getOwner());
    bool isRescaled = undoing.contains(use) || found.rescaled.contains(layer);
    found.errors[layer] = std::max(
        found.errors[layer],
        std::sqrt((isRescaled ? fit.residuals[1].second : fit.gap) / fit.norm));
  }
  return found;
}

DenseSet<Value> WeightComparison::rescaledValues(const ModelView &model) const {
  DenseSet<Value> values;
  if (rescaled.empty())
    return values;
  DenseSet<Operation *> weighted;
  for (OpOperand *use : model.fixed.weightUses)
    weighted.insert(use->getOwner());
  for (Operation *op : model.structure.ops)
    if (rescaled.contains(model.structure.layerOf(op)) ||
        (!weighted.contains(op) &&
         llvm::any_of(op->getOperands(),
                      [&](Value x) { return values.contains(x); })))
      values.insert_range(op->getResults());
  for (const auto &[layer, arguments] : weightsByLayer(model))
    if (rescaled.contains(layer))
      values.insert_range(arguments);
  // The weights that undo the rescaling differ from the reference's too.
  for (OpOperand *use : model.fixed.weightUses)
    if (llvm::any_of(use->getOwner()->getOperands(),
                     [&](Value x) { return values.contains(x); }))
      values.insert(behindViews(use->get()));
  return values;
}

} // namespace rp
