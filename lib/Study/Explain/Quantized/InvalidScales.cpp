// Finds stored scales that are zero or not finite.

#include "InvalidScales.h"

#include "../../Core/Metrics/Statistics.h"

using namespace mlir;

namespace rp {
namespace {

struct StoredScale {
  /// The first op that uses the scale.
  Operation *user;
  /// Offsets may be zero.
  bool isOffset;
  int64_t nonFinite = 0, zeros = 0;
  /// One of the invalid values.
  double example = 0;
  bool losesWeights = false;
};

/// Whether the value is read from a checkpoint, and not computed from others.
bool isStoredFloat(Value x) {
  Operation *op = x.getDefiningOp();
  return isFloat(elementOf(x)) &&
         (!op || isa<BitcastConvertOp, ConstantOp, UnpackOp>(op));
}

llvm::MapVector<Value, StoredScale> findStoredScales(const ModelView &model) {
  llvm::MapVector<Value, StoredScale> scales;
  for (Operation *op : model.structure.ops) {
    // The scales follow the codes, and come before any zero points or offsets.
    size_t tensors = isa<DequantizeOp, QuantizeOp>(op)    ? 1
                     : isContraction(op) && hasScales(op) ? 2
                                                          : 0;
    if (tensors == 0)
      continue;
    for (auto [number, operand] :
         llvm::enumerate(op->getOperands().drop_front(tensors))) {
      if (!model.fixed.contains(operand))
        continue;
      for (Value source : sourcesOf(operand, isStoredFloat))
        // Other constants belong to the arithmetic that gives the scales.
        if (isStoredFloat(source) && countOf(source) > 0 &&
            (!source.getDefiningOp<ConstantOp>() ||
             source == behindViews(operand)))
          scales.insert({source, {op, number >= tensors}});
    }
  }
  return scales;
}

void countInvalid(const ArrayView &values, StoredScale &scale) {
  ElementStatistics seen = elementStatisticsOf(values, values);
  int64_t at = std::max(seen.first[ElementStatistics::SharedNaN],
                        seen.first[ElementStatistics::SharedInfinity]);
  if (at >= 0) {
    scale.nonFinite = distanceOf(values, values).nonFinite;
    scale.example = values.valueAt(at);
  } else if (!scale.isOffset) {
    scale.zeros = values.size() - seen.nonZero;
  }
}

} // namespace

FailureOr<std::vector<InvalidScale>>
findInvalidScales(const ModelView &model, const ModelView *reference,
                  const WeightComparison *weights,
                  const PipelineOptions &pipeline) {
  // A lost weight matters if it is this share of the root mean square of all.
  constexpr double notableWeight = 0.1;
  MLIRContext *context = model.structure.function->getContext();
  llvm::MapVector<Value, StoredScale> scales = findStoredScales(model);
  WeightProbe counts(context);
  for (auto &[value, scale] : scales) {
    Value values = counts.compute(model, value);
    counts.watch(values, values,
                 [&scale = scale](const ArrayView &x, const ArrayView &) {
                   countInvalid(x, scale);
                 });
  }
  if (failed(counts.run(pipeline)))
    return failure();

  // The weights that a zero wipes out are those that change if it becomes 1.
  WeightProbe losses(context);
  TensorBuilder &b = losses.b;
  for (auto &[value, scale] : scales) {
    if (scale.zeros == 0)
      continue;
    const auto *use = llvm::find_if(
        model.fixed.weightUses, [&, value = value](OpOperand *each) {
          return sourcesOf(each->get()).contains(value);
        });
    scale.losesWeights = use == model.fixed.weightUses.end();
    if (scale.losesWeights)
      continue;
    Value stored = losses.compute(model, value);
    IRMapping repair;
    repair.map(value,
               b.convert(b.make<SelectOp>(b.compare(Direction::EQ, stored,
                                                    b.real(stored, 0)),
                                          b.real(stored, 1), stored),
                         elementOf(value)));
    auto matrixWith = [&](const IRMapping &mapping) {
      return asMatrix(b, losses.compute(model, (*use)->get(), mapping), **use);
    };
    Value own = matrixWith({}),
          isLost = b.compare(Direction::NE, own, matrixWith(repair));
    Counterpart other =
        weights ? weights->counterparts.lookup(*use) : Counterpart();
    Value wanted =
        other.weight ? other.asMatrix(losses, *reference) : b.real(own, 1);
    losses.watch(b.make<SelectOp>(isLost, wanted, b.real(wanted, 0)), wanted,
                 [&scale = scale](const ArrayView &lost, const ArrayView &all) {
                   scale.losesWeights =
                       elementStatisticsOf(lost, lost).largest >
                       notableWeight * distanceOf(all, all).referenceNorm /
                           std::sqrt(static_cast<double>(all.size()));
                 });
  }
  if (failed(losses.run(pipeline)))
    return failure();

  std::vector<InvalidScale> found;
  for (const auto &[value, scale] : scales)
    if (scale.losesWeights || scale.nonFinite > 0)
      found.push_back({model.structure.placeOf(scale.user->getResult(0)),
                       scale.losesWeights ? scale.zeros : scale.nonFinite,
                       countOf(value), scale.example, nameOfScale(value)});
  return found;
}

} // namespace rp
