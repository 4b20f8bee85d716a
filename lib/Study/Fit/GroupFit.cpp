// Fits the layers that read one input.

#include "GroupFit.h"

#include "WeightGrid.h"

using namespace mlir;

namespace rp {
namespace {

/// A scale of 0 would look like a fault. Any other suits codes of 0, and every
/// type of scale holds this one.
constexpr double scaleOfZeros = 0x1p-6;

bool isFinite(const ArrayView &array) {
  return !array.type || llvm::all_of(floatsOf(array),
                                     [](float x) { return std::isfinite(x); });
}

ArrayView rowsOf(const ArrayView &matrix, int64_t first, int64_t count) {
  int64_t columns = matrix.type.getDimSize(1);
  return {matrix.type.clone({count, columns}),
          matrix.data +
              first * columns * bytesOf(matrix.type.getElementType())};
}

FailureOr<Array> joinRows(Routines &routines, ArrayRef<ArrayView> parts) {
  return routines.compute("join", parts, [](ArrayRef<Tensor> given) {
    return algorithms::concatenate(0, given);
  });
}

/// The format of the stored codes, if they can be packed.
std::optional<Format> packingFor(const Format &format) {
  Format packing = llvm::cantFail(Format::parse(codeFormatOf(format).name));
  bool hasSameValues = !format.rebiased && !format.subnormals.value_or(false);
  return packing.isPackable() && hasSameValues ? std::optional(packing)
                                               : std::nullopt;
}

LogicalResult refuse(const LinearLayer &layer, const Twine &why) {
  return emitError(UnknownLoc::get(layer.product.dot->getContext()), why);
}

} // namespace

LogicalResult checkInputs(const Moments &moments, const LinearLayer &layer) {
  return isFinite(moments.squares) && isFinite(moments.drift)
             ? success()
             : refuse(layer, "the calibration data give '" + layer.name +
                                 "' an input that is not finite, or whose "
                                 "squares overflow");
}

FailureOr<bool> GroupFit::recall() {
  for (const LinearLayer &layer : layers) {
    FailureOr<Array> values = routines.zeros({layer.rows, layer.columns});
    if (failed(values))
      return failure();
    FailureOr<bool> isKnown = client.recall(layer.weight, *values);
    if (!isKnown.value_or(false))
      return isKnown;
    if (failed(weights.setFitted(layer.weight, layer.isTransposed, *values)))
      return failure();
  }
  return true;
}

LogicalResult GroupFit::readWeights() {
  // Some may have been recalled.
  for (const LinearLayer &layer : layers)
    weights.fitted.erase(layer.weight);
  Arrays parts;
  for (const LinearLayer &layer : layers) {
    FailureOr<Array> part = weights.matrixOf(layer.weight, layer.isTransposed);
    if (failed(part))
      return failure();
    if (!isFinite(*part))
      return refuse(layer, "the weight of '" + layer.name + "' is not finite");
    parts.push_back(*part);
  }
  FailureOr<Array> all =
      parts.size() == 1 ? parts[0] : joinRows(routines, viewsOf(parts));
  matrix = all.value_or(Array());
  return all;
}

LogicalResult GroupFit::note(const Twine &text) {
  return success(llvm::all_of(layers, [&](const LinearLayer &layer) {
    return succeeded(client.note(layer.name, text.str()));
  }));
}

LogicalResult GroupFit::solve(const Moments &moments) {
  if (failed(checkInputs(moments, layers.front())))
    return failure();
  MatrixProblem problem{.matrix = matrix,
                        .format = layers.front().format,
                        .importance = {},
                        .hasExactGlobalScale = !methods.isNearest()};
  std::vector<float> importance;
  FailureOr<HessianFactor> factor = HessianFactor();
  FailureOr<Array> corrected = matrix;
  if ((methods.clips || methods.usesGPTQ) && moments.tokens == 0) {
    if (failed(note("got no token, so its weight is rounded to nearest")))
      return failure();
  } else if (methods.usesGPTQ) {
    factor = HessianFactor::of(routines, moments);
    if (failed(factor))
      return failure();
    StringRef remark =
        !factor->lower.type
            ? "has a Hessian that no damping makes positive, so "
              "its weight is rounded to nearest"
        : factor->hasMoreDamping
            ? "has a singular Hessian, and took more damping"
        : moments.tokens < layers.front().columns
            ? "got fewer tokens than it has inputs, so its fit may not carry "
              "over to other data"
            : "";
    if (!remark.empty() && failed(note(remark)))
      return failure();
    if (factor->lower.type) {
      corrected = factor->correct(routines, matrix, moments);
      problem.factor = &*factor;
      importance = factor->importance();
    }
  } else if (methods.clips) {
    llvm::append_range(importance, floatsOf(moments.squares));
  }
  if (failed(corrected))
    return failure();
  problem.matrix = matrix = *corrected;
  if (methods.clips)
    problem.importance = importance;
  return success(llvm::all_of(findFused(), [&](ArrayRef<size_t> numbers) {
    return succeeded(roundLayers(numbers, problem));
  }));
}

std::vector<SmallVector<size_t>> GroupFit::findFused() const {
  std::vector<SmallVector<size_t>> sets;
  for (auto [number, layer] : llvm::enumerate(layers)) {
    const Format &format = layer.format;
    // A tile of several rows must not reach into the next layer.
    auto same = llvm::find_if(sets, [&](ArrayRef<size_t> set) {
      return layers[set[0]].format == format && format.scale.across == 1;
    });
    (same == sets.end() ? sets.emplace_back() : *same).push_back(number);
  }
  return sets;
}

int64_t GroupFit::firstRowOf(size_t layer) const {
  return llvm::sum_of(llvm::map_range(layers.take_front(layer),
                                      std::mem_fn(&PlannedLayer::rows)));
}

LogicalResult GroupFit::roundLayers(ArrayRef<size_t> numbers,
                                    MatrixProblem problem) {
  auto parts = llvm::map_to_vector(numbers, [&](size_t number) {
    return rowsOf(matrix, firstRowOf(number), layers[number].rows);
  });
  FailureOr<Array> own =
      numbers.size() == layers.size() ? matrix : joinRows(routines, parts);
  if (failed(own))
    return failure();
  problem.matrix = *own;
  problem.format = layers[numbers.front()].format;
  FailureOr<MatrixCodes> found = fitMatrix(routines, problem);
  int64_t row = 0;
  for (size_t number : numbers)
    if (failed(found) ||
        failed(hand(layers[number], *found,
                    std::exchange(row, row + layers[number].rows))))
      return failure();
  return success();
}

LogicalResult GroupFit::hand(const LinearLayer &layer, const MatrixCodes &all,
                             int64_t firstRow) {
  const Format &format = layer.format;
  auto ownRows = [&](const ArrayView &each) {
    bool hasRows = each.type.getDimSize(0) == all.codes.type.getDimSize(0);
    return hasRows ? rowsOf(each, firstRow, layer.rows) : each;
  };
  if (!isFinite(ownRows(all.values)))
    return refuse(layer, "the weight of '" + layer.name + "' overflows in " +
                             format.str());
  std::optional<Format> packing = packingFor(format);
  FailureOr<Arrays> stored = routines.run(
      "store " + format.str(),
      {ownRows(all.codes), ownRows(all.scales), ownRows(all.zeros)},
      [&](ArrayRef<Tensor> given) {
        double half =
            format.scale.hasZeroPoint ? std::ldexp(1.0, format.bits() - 1) : 0;
        Tensor codes = given[0] - half;
        if (packing)
          codes = codes.map([&](Value x) {
            TensorBuilder &b = codes.steps->here();
            auto bytes = static_cast<int64_t>(
                llvm::divideCeil(layer.columns * packing->bits(), 8));
            return b.make<PackOp>(
                RankedTensorType::get({layer.rows, bytes},
                                      b.getIntegerType(8, /*isSigned=*/false)),
                x, FormatAttr::get(b.getContext(), *packing));
          });
        return Tensors{codes, select(given[1] != 0, given[1], scaleOfZeros),
                       given[2] - half};
      });
  if (failed(stored) ||
      failed(weights.setFitted(layer.weight, layer.isTransposed,
                               ownRows(all.values))))
    return failure();
  return client.takeWeight(layer.weight,
                           {(*stored)[0], (*stored)[1],
                            format.scale.hasZeroPoint ? (*stored)[2] : Array(),
                            all.amax});
}

} // namespace rp
