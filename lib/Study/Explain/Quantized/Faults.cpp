// Names the mistakes that were made when a model was quantized.

#include "Faults.h"

#include "../Diagnosis.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

/// Calibration never sees the very largest value, so some clipping is normal.
/// A static scale is at fault if the data reach this multiple of its range, and
/// clipping them causes this relative error.
constexpr double harmfulReach = 2, harmfulClipping = 0.05;
/// Equal scales may differ by this factor once they are stored in 16 bits.
constexpr double sameScale = 1.01;
/// No rounding makes a layer's weights larger by this share.
constexpr double wrongGrowth = 0.25;

bool isExceeded(const StaticScale &scale) {
  return scale.reach() >= harmfulReach && scale.error() >= harmfulClipping;
}

bool isValid(const TensorScale &scale) {
  return std::isfinite(scale.value) && scale.value != 0;
}

double multiplierOf(const TensorScale *scale) {
  return std::abs(scale->isDivisor ? 1 / scale->value : scale->value);
}

bool agree(const TensorScale *first, const TensorScale *second) {
  auto [least, most] = std::minmax({multiplierOf(first), multiplierOf(second)});
  return most <= sameScale * least;
}

std::string nameOfLayer(StringRef layer) {
  return layer.empty() ? "the model" : layer.str();
}

std::string clippingText(const StaticScale &scale) {
  return formatv("they reach {0} times the range that it covers, {1}% of {3} "
                 "are clipped, and that gives {4} an error of {2}",
                 numberText(scale.reach()),
                 numberText(100 * static_cast<double>(scale.clipped) /
                            static_cast<double>(scale.count)),
                 errorText(scale.error()),
                 scale.isOfBlocks ? "their blocks" : "them",
                 scale.isOfBlocks ? "the blocks' scales" : "them");
}

class FaultFinder {
public:
  explicit FaultFinder(const FaultEvidence &evidence) : evidence(evidence) {
    for (const TensorScale &scale : evidence.tensorScales)
      if (scale.isShared && scale.fused.size() > 1)
        shared[{scale.fused.front(), scale.name}].push_back(&scale);
  }

  std::vector<Finding> run() {
    findInvalid();
    for (const auto &[key, scales] : shared)
      findDisagreement(scales);
    for (const StaticScale &scale : evidence.clipping.scales)
      if (isExceeded(scale) && !explained.contains(scale.place.layer) &&
          !followsWrongWeights(scale))
        faults.push_back(
            {"exceeded_scale", scale.place,
             formatv("The {0} of {1} exceed their static scale{2}: {3}",
                     scale.isOfCache ? "cached keys or values" : "inputs",
                     nameOfLayer(scale.place.layer),
                     scale.isOfCache && !scale.name.empty()
                         ? " (" + scale.name + ")"
                         : "",
                     clippingText(scale))});
    findRouters();
    return std::move(faults);
  }

private:
  /// The place of the layer's first contraction, or else of its output.
  OpPlace placeOfLayer(const std::string &name) const {
    const LayerStructure &structure = evidence.model.structure;
    for (const auto &[own, layer] : structure.layers)
      if (own == name)
        return structure.placeOf(
            layer.contraction ? layer.contraction->getResult(0) : layer.output);
    return {"", "", name, "", ""};
  }

  /// Within a mixture, the data have no match in the reference, and are the
  /// model's own. Weights that are far too large then inflate them.
  bool followsWrongWeights(const StaticScale &scale) const {
    auto isMatched = [&](Value x) { return evidence.matches.contains(x); };
    return evidence.weights &&
           llvm::any_of(sourcesOf(scale.unclipped, isMatched), [&](Value x) {
             Operation *op = x.getDefiningOp();
             if (isMatched(x) || !op || !isContraction(op))
               return false;
             StringRef layer = evidence.model.structure.layerOf(op);
             return evidence.weights->factors.lookup(layer) >=
                        1 + wrongGrowth &&
                    evidence.weights->errors.lookup(layer) >= wrongGrowth;
           });
  }

  void addInvalid(const InvalidScale &scale, std::vector<std::string> fused) {
    std::string which =
        scale.total == 1 ? "its " + scale.name + " is"
                         : formatv("{0} of its {1} scales {2}", scale.count,
                                   scale.total, scale.count == 1 ? "is" : "are")
                               .str();
    explained.insert(scale.place.layer);
    explained.insert_range(fused);
    faults.push_back({"invalid_scale", scale.place,
                      formatv("A scale of {0} is {1}: {2} {3}",
                              nameOfLayer(scale.place.layer),
                              scale.value == 0 ? "zero" : "not finite", which,
                              valueText(scale.value)),
                      std::move(fused)});
  }

  /// Fusing may spread a file's invalid scale to other layers of the program.
  void findInvalid() {
    for (const TensorScale &scale : evidence.tensorScales)
      if (!isValid(scale))
        addInvalid({placeOfLayer(scale.layer), 1, 1, scale.value, scale.name},
                   scale.fused);
    for (const InvalidScale &scale : evidence.invalidScales)
      if (!explained.contains(scale.place.layer))
        addInvalid(scale, {});
  }

  void findDisagreement(ArrayRef<const TensorScale *> scales) {
    auto allies = [&](const TensorScale *own) {
      return llvm::count_if(
          scales, [&](const TensorScale *other) { return agree(own, other); });
    };
    auto [least, most] = std::ranges::minmax(scales, {}, multiplierOf);
    if (agree(least, most) ||
        !llvm::all_of(scales, [](const TensorScale *x) { return isValid(*x); }))
      return;
    // The odd one out is at fault. If there is none, the finding goes to a
    // layer whose scale the runtime replaces with a larger one.
    const TensorScale *odd =
        std::ranges::min(scales, {}, [&](const TensorScale *own) {
          return std::pair(allies(own), std::abs(own->value));
        });
    bool isTie = allies(least) == allies(most) && allies(odd) == allies(most);
    if (const TensorScale *wrong = isTie ? findMisfit(scales) : nullptr)
      odd = wrong, isTie = false;
    std::string listed = llvm::join(
        llvm::map_range(scales,
                        [](const TensorScale *each) {
                          return valueText(each->value) + " in " + each->layer;
                        }),
        ", ");
    if ((isTie || odd == least) && least->isOfInput &&
        findExceeded(*least, multiplierOf(most) / multiplierOf(least), listed))
      return;
    std::string claim =
        isTie ? "The global scales of the fused layers " +
                    llvm::join(odd->fused, " and ") + " disagree"
              : "The global scale of " + odd->layer +
                    " disagrees with those of the layers that it is fused with";
    faults.push_back(
        {"fused_scales", placeOfLayer(odd->layer),
         formatv("{0}, and the runtime uses one for all: {1} is {2}", claim,
                 odd->name, listed),
         odd->fused});
  }

  /// The one scale, if there is just one, under which its layer's codes are not
  /// the size of the reference's weights.
  const TensorScale *findMisfit(ArrayRef<const TensorScale *> scales) const {
    if (!evidence.weights || scales.front()->isOfInput)
      return nullptr;
    const TensorScale *used =
        std::ranges::max(scales, {}, &TensorScale::isKept);
    auto [least, most] = std::ranges::minmax(scales, {}, multiplierOf);
    double gap = std::log(multiplierOf(most) / multiplierOf(least));
    auto misfits = llvm::filter_to_vector(scales, [&](const TensorScale *own) {
      auto found = evidence.weights->factors.find(own->layer);
      return found != evidence.weights->factors.end() &&
             std::abs(std::log(found->second * multiplierOf(own) /
                               multiplierOf(used))) > gap / 2;
    });
    return misfits.size() == 1 ? misfits.front() : nullptr;
  }

  /// Reports an input scale that is `factor` times smaller than those of the
  /// layers fused with it, if the data exceed it.
  bool findExceeded(const TensorScale &own, double factor, StringRef listed) {
    const auto &scales = evidence.clipping.scales;
    auto used = std::ranges::find(
        scales, own.layer, [](const StaticScale &x) { return x.place.layer; });
    if (used == scales.end() ||
        (!isExceeded(*used) && used->reach() * factor < harmfulReach))
      return false;
    faults.push_back(
        {"exceeded_scale", used->place,
         formatv(
             "The inputs of {0} exceed their static scale: {1}. The runtime "
             "uses one scale for the fused layers, and {2} is {3}",
             own.layer,
             isExceeded(*used)
                 ? clippingText(*used)
                 : "they reach " + numberText(used->reach() * factor) +
                       " times the range that it covers",
             own.name, listed),
         own.fused});
    explained.insert_range(own.fused);
    return true;
  }

  /// Whether an operand of the contraction has fewer than 16 bits.
  bool isQuantized(Operation *op) const {
    auto isNarrow = [](const std::optional<Format> &format) {
      return format && format->bits() < 16;
    };
    for (Value operand : op->getOperands().take_front(2)) {
      Value source = behindViews(operand);
      auto round = source.getDefiningOp<RoundOp>();
      if (source.getDefiningOp<DequantizeOp>() ||
          bitsOf(elementOf(source)) < 16 ||
          (round && isNarrow(round.getStaticFormat())))
        return true;
      for (auto [site, format] :
           llvm::zip_equal(evidence.plan.sites, evidence.plan.formats))
        if (isNarrow(format) &&
            (site.kind == Site::Kind::Operand
                 ? site.op == op
                 : site.value == source &&
                       evidence.model.fixed.contains(source)))
          return true;
    }
    return false;
  }

  void findRouters() {
    const LayerStructure &structure = evidence.model.structure;
    DenseSet<Operation *> routers;
    llvm::StringSet<> names;
    for (const ModelView *side : {&evidence.model, evidence.reference}) {
      if (!side)
        continue;
      for (auto [op, kind] : findHeadsAndRouters(
               side->structure.function->getParentOfType<ModuleOp>()))
        if (kind == mark::router && side == &evidence.model)
          routers.insert(op);
        // A name says which op it is only if the layer has no other weight.
        else if (kind == mark::router &&
                 hasMark(op->getParentOfType<ModuleOp>(), mark::pytorch))
          names.insert(side->structure.layerOf(op));
    }
    llvm::StringMap<int> weights;
    for (OpOperand *use : evidence.model.fixed.weightUses)
      ++weights[structure.layerOf(use->getOwner())];
    for (OpOperand *use : evidence.model.fixed.weightUses) {
      Operation *op = use->getOwner();
      StringRef layer = structure.layerOf(op);
      // A shared expert's gate gives one score, and so chooses nothing.
      if (isa<GatherOp>(op) || countOf(use->get()) == MatrixSizes::of(op).depth)
        continue;
      if ((routers.contains(op) ||
           (names.contains(layer) && weights[layer] == 1)) &&
          isQuantized(op))
        faults.push_back(
            {"quantized_router", structure.placeOf(op->getResult(0)),
             formatv("The router {0} is quantized, so a small error in its "
                     "scores can send a token to other experts",
                     layer.empty() ? "of the model" : layer)});
    }
  }

  const FaultEvidence &evidence;
  /// The scales that a runtime merges, by their first layer and their name.
  std::map<std::pair<StringRef, StringRef>, SmallVector<const TensorScale *>>
      shared;
  /// The layers whose scales have a finding.
  llvm::StringSet<> explained;
  std::vector<Finding> faults;
};

} // namespace

std::vector<Finding> findFaults(const FaultEvidence &evidence) {
  return FaultFinder(evidence).run();
}

} // namespace rp
