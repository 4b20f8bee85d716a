// A model's weights, as a fit changes them.

#include "ModelWeights.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

void ModelWeights::scale(StringRef name, int64_t dim, ArrayRef<float> factors,
                         double offset) {
  Factors &own = scaled[name.str()];
  for (auto [along, size] :
       llvm::zip(own.along, originals.at(name).type.getShape()))
    along.resize(size, 1);
  own.offset = offset;
  for (auto [total, factor] : llvm::zip_equal(own.along[dim], factors))
    total *= factor;
}

FailureOr<Array> ModelWeights::get(StringRef name, const ArrayView &original,
                                   bool isFitted) {
  if (auto known = fitted.find(name); isFitted && known != fitted.end())
    return known->second;
  auto entry = scaled.find(name);
  if (entry == scaled.end())
    return Array::adopt(original.type,
                        {std::shared_ptr<char>(), original.data});
  const Factors &own = entry->second;
  SmallVector<ArrayView> inputs{original};
  for (auto [dim, size] : llvm::enumerate(original.type.getShape())) {
    Dims shape(original.type.getRank(), 1);
    shape[dim] = size;
    inputs.push_back(routines.view(own.along[dim], shape));
  }
  return routines.compute(
      llvm::formatv("scale {0:e17}", own.offset), inputs,
      [&](ArrayRef<Tensor> given) {
        Tensor x =
            own.offset == 0 ? inF32(given[0]) : inF32(given[0]) + own.offset;
        for (const Tensor &factors : given.drop_front())
          x = x * factors;
        return (x - own.offset).convert(given[0].partType());
      });
}

FailureOr<Array> ModelWeights::matrixOf(StringRef name, bool isTransposed) {
  FailureOr<Array> weight = get(name);
  if (failed(weight))
    return failure();
  return routines.compute(Twine("matrix") + Twine(isTransposed), *weight,
                          [&](ArrayRef<Tensor> given) {
                            Tensor x = inF32(given[0]);
                            return isTransposed ? x.permute({1, 0}) : x;
                          });
}

LogicalResult ModelWeights::setFitted(StringRef name, bool isTransposed,
                                      const ArrayView &matrix) {
  FailureOr<Array> weight = routines.compute(
      Twine("weight") + Twine(isTransposed), {matrix, originals.at(name)},
      [&](ArrayRef<Tensor> given) {
        return (isTransposed ? given[0].permute({1, 0}) : given[0])
            .convert(given[1].partType());
      });
  if (succeeded(weight))
    fitted[name] = *weight;
  return weight;
}

} // namespace rp
