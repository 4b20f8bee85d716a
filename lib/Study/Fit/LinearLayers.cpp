// Finds a program's products with weight matrices.

#include "LinearLayers.h"

#include "rp/Dialect/RP/Quantization.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Recipes.h"
#include "rp/Sites/Weights.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// Looks through the ops that keep each element's value and position.
Value beforeReshapes(Value x) {
  while (Operation *op = x.getDefiningOp()) {
    bool isExact =
        isa<ReshapeOp>(op) ||
        (isa<ConvertOp>(op) && isFloat(elementOf(op->getOperand(0))) &&
         (elementOf(op->getOperand(0)) == elementOf(x) ||
          bitsOf(elementOf(op->getOperand(0))) < bitsOf(elementOf(x))));
    if (!isExact)
      break;
    x = op->getOperand(0);
  }
  return x;
}

/// Says why a fit cannot choose codes of this format, or returns nothing.
StringRef whyNotFitted(const Format &format) {
  if (!format.isBlock())
    return "has no scale; add one, such as +scale=row";
  if (format.scaling == Scaling::GGML)
    return "is one of llama.cpp's, which choose their own codes";
  return format.mode == RoundingMode::NearestEven ? ""
                                                  : "does not round to nearest";
}

/// A checkpoint keeps its scales in the model's type.
Format withScalesOf(Format format, Type element) {
  bool hasFloatScales = llvm::is_contained(
      {Scaling::Tensor, Scaling::Row, Scaling::Group}, format.scaling);
  if (hasFloatScales && !format.scale.type && bitsOf(element) == 16)
    format.scale.type =
        APFloat::SemanticsToEnum(cast<FloatType>(element).getFloatSemantics());
  return format;
}

} // namespace

std::optional<Product> Product::of(Operation *op) {
  auto dot = dyn_cast_if_present<DotGeneralOp>(op);
  if (!dot || hasScales(op) || !isa<func::FuncOp>(op->getParentOp()))
    return std::nullopt;
  DotDimensionsAttr dims = dot.getDotDimensionNumbers();
  ArrayRef<int64_t> summed[] = {dims.getLhsContractingDimensions(),
                                dims.getRhsContractingDimensions()};
  if (!dims.getLhsBatchingDimensions().empty() || summed[0].size() != 1)
    return std::nullopt;
  for (unsigned side : {1, 0}) {
    Value x = op->getOperand(side);
    bool isTransposed = summed[side][0] == 0;
    for (Operation *view = nullptr;
         rankOf(x) == 2 && (view = x.getDefiningOp());
         x = view->getOperand(0)) {
      if (auto transpose = dyn_cast<TransposeOp>(view))
        isTransposed ^= transpose.getPermutation()[0] == 1;
      else if (!isa<ConvertOp, ReshapeOp>(view) ||
               shapeOf(view->getOperand(0)) != shapeOf(x))
        break;
    }
    if (isWeightArgument(x) && rankOf(x) == 2 && isFloat(elementOf(x)) &&
        countOf(op->getResult(0)) > 0 && countOf(x) > 0 &&
        summed[1 - side][0] == rankOf(op->getOperand(1 - side)) - 1)
      return Product{op, side, cast<BlockArgument>(x), isTransposed};
  }
  return std::nullopt;
}

FailureOr<ProgramPlan> ProgramPlan::make(ModuleOp module,
                                         const Recipe &recipe) {
  FailureOr<std::vector<PlannedSite>> sites = planSites(module, recipe);
  if (failed(sites))
    return failure();
  auto refuse = [&](const std::string &why) -> LogicalResult {
    return emitError(UnknownLoc::get(module.getContext()), why);
  };
  if (recipe.hasKernels())
    return refuse("a fitted model holds no attention kernel; give that rule to "
                  "rp.jit of the fitted model");
  llvm::MapVector<Operation *, std::array<Recipe::Choice, 2>> formats;
  llvm::StringSet<> keys;
  ProgramPlan plan;
  for (const PlannedSite &planned : *sites) {
    if (planned.accumulate || (planned.role.empty() && !planned.site.cacheDims))
      return refuse(llvm::formatv(
          "a fitted model holds the formats of weights, of their activations "
          "and of `kv`, but the recipe also has {0} for '{1}'; give that rule "
          "to rp.jit of the fitted model",
          planned.accumulate ? "an accumulator" : "a format", planned.id));
    if (!planned.site.cacheDims) {
      formats[planned.site.op][!planned.isWeight] = planned.round;
      continue;
    }
    // Attention reads its keys first.
    bool isKeys = keys.insert(planned.layer).second;
    plan.summary.cacheSites.push_back(
        {planned.id, planned.layer, isKeys, *planned.round});
  }
  llvm::StringMap<size_t> numbers;
  for (const auto &[op, both] : formats) {
    const auto &[format, inputFormat] = both;
    std::string name = layerOf(op);
    if (!format)
      return refuse("the recipe rounds the input of '" + name +
                    "' but not its weight, which a fitted model cannot do");
    if (StringRef why = whyNotFitted(*format); !why.empty())
      return refuse(llvm::formatv("the format {0} of the weight of '{1}' {2}",
                                  format->str(), name, why));
    std::optional<Product> product = Product::of(op);
    if (!product) {
      plan.summary.otherLayers.push_back(name);
      continue;
    }
    ArrayRef<int64_t> shape = shapeOf(product->weight);
    int64_t summed = product->summedDim();
    PlannedLayer layer{name,
                       pathOf(product->weight),
                       shape[1 - summed],
                       shape[summed],
                       product->isTransposed,
                       withScalesOf(*format, elementOf(product->weight)),
                       inputFormat};
    auto [first, isNew] =
        numbers.try_emplace(layer.weight, plan.summary.layers.size());
    if (isNew)
      plan.summary.layers.push_back(layer);
    const PlannedLayer &other = plan.summary.layers[first->second];
    if (other.format != layer.format || other.inputFormat != inputFormat ||
        other.isTransposed != layer.isTransposed)
      return refuse(llvm::formatv(
          "'{0}' and '{1}' share a weight, but not its formats and its layout",
          other.name, name));
    if (other.name != name)
      plan.summary.layers.push_back(layer);
    plan.calls.push_back({std::move(layer), *product});
  }
  return plan;
}

std::vector<LayerGroup> groupLayers(ArrayRef<LinearLayer> calls) {
  llvm::MapVector<std::pair<Value, int64_t>, LayerGroup> groups;
  DenseSet<Value> seen;
  for (const LinearLayer &call : calls) {
    if (!seen.insert(call.product.weight).second)
      continue;
    Value input = beforeReshapes(call.product.input().get());
    LayerGroup &group = groups[{input, call.columns}];
    group.input = input;
    group.layers.push_back(call);
  }
  auto all = llvm::make_second_range(groups);
  return {all.begin(), all.end()};
}

} // namespace rp
