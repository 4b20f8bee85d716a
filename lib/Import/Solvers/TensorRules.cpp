// Fourier transforms, conjugates, random bits, batch normalization and
// ApproxTopK.

#include "../Common/Common.h"
#include "Expansion.h"
#include "rp/Import/Solvers/Algorithms.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

/// The whole spectrum of a real signal of this length, from its first half.
Tensor withMirror(const Tensor &half, int64_t length) {
  Tensor mirror = half.slice(-1, 1, (length + 1) / 2);
  return length <= 2 ? half
                     : concatenate(-1, {half, mirror.reverse(-1).conj()});
}

void expandFourier(Expansion &call) {
  constexpr int64_t longest = 1 << 30;
  enum : uint8_t { Forward, Inverse, FromReal, ToReal };
  size_t kind = call.word("fft_type", {"FFT", "IFFT", "RFFT", "IRFFT"});
  auto given = dyn_cast_if_present<DenseI64ArrayAttr>(call.take("fft_length"));
  if (!call.requireCounts(1, 1) ||
      !call.require(given && !given.empty() &&
                        given.size() <= rankOf(call.op.getOperand(0)),
                    "needs an fft_length with at least one entry, and at most "
                    "one for each dimension"))
    return;
  Type type = elementOf(call.op.getOperand(0));
  Tensor x = call.operand(0);
  ArrayRef<int64_t> lengths = given;
  auto halfOf = [](int64_t length) { return length ? length / 2 + 1 : 0; };
  Dims wanted(lengths), shape(x.shape());
  if (kind == ToReal)
    wanted.back() = halfOf(lengths.back());
  call.require(kind == FromReal ? type.isF32() || type.isF64()
                                : isComplex(type),
               kind == FromReal ? "takes f32 or f64" : "takes complex numbers");
  call.require(
      llvm::all_of(lengths, [](int64_t n) { return n >= 0 && n <= longest; }),
      "has a length that is negative or more than 2^30");
  if (!call.require(x.shape().take_back(lengths.size()) == ArrayRef(wanted),
                    "has lengths that do not fit its operand"))
    return;
  if (kind >= FromReal)
    shape.back() = kind == ToReal ? lengths.back() : halfOf(lengths.back());
  Type result = kind == ToReal ? x.partType() : ComplexType::get(x.partType());
  if (product(shape) == 0)
    return call.give(x.zeros(shape).as(result));

  Steps::Guard scope = call.b.within("fft");
  bool isInverse = kind == Inverse || kind == ToReal;
  int64_t last = std::ssize(shape) - 1;
  if (kind != ToReal)
    x = fourier(x, last, isInverse).slice(last, 0, shape.back());
  for (int64_t dim = last - 1; dim > last - given.size(); --dim)
    x = fourier(x, dim, isInverse);
  if (kind == ToReal)
    x = fourier(withMirror(x, shape.back()), last, isInverse).real();
  call.give(
      (isInverse ? x / static_cast<double>(product(lengths)) : x).as(result));
}

void expandConjugate(Expansion &call) {
  if (call.requireCounts(1, 1))
    call.give(call.operand(0).conj().as(elementOf(call.op.getOperand(0))));
}

void expandRandomBits(Expansion &call) {
  bool isThreefry =
      call.word("rng_algorithm", {"DEFAULT", "THREE_FRY", "PHILOX"}) == 1;
  if (!call.requireCounts(1, 2))
    return;
  Value state = call.op.getOperand(0), bits = call.op.getResult(1);
  Type type = elementOf(bits);
  call.require(
      elementOf(state).isUnsignedInteger(64) && rankOf(state) == 1 &&
          (countOf(state) == 2 || (countOf(state) == 3 && !isThreefry)),
      "needs a state of two ui64 values; Philox also takes three");
  if (!call.require(isInteger(type) || isFloat(type),
                    "needs a result of integers or floats"))
    return;
  Drawn drawn = (isThreefry ? drawThreefry : drawPhilox)(
      call.operand(0), shapeOf(bits), bitsOf(type) == 64);
  Value words =
      drawn.bits.as(call.b.getIntegerType(bitsOf(type), /*isSigned=*/false));
  call.give({drawn.state.re, call.b.bitcast(words, type)});
}

/// The operands of a batch normalization. Each per-feature vector is reshaped
/// to run along the feature dimension.
class Normalization {
public:
  /// `kinds` has an `x` for each operand shaped like the first, and an `f` for
  /// each per-feature vector.
  Normalization(Expansion &call, StringRef kinds, size_t results) : call(call) {
    int64_t dim = call.integer("feature_index");
    auto given = dyn_cast_if_present<FloatAttr>(call.take("epsilon"));
    if (!call.require(given != nullptr, "needs a float for its epsilon") ||
        !call.requireCounts(kinds.size(), results))
      return;
    epsilon = given.getValueAsDouble();
    Value x = call.op.getOperand(0);
    if (!call.require(isFloat(elementOf(x)) && dim >= 0 && dim < rankOf(x),
                      "needs a float operand, and a feature_index that is one "
                      "of its dimensions"))
      return;
    others = otherDims(rankOf(x), dim);
    count = static_cast<double>(product(pick(shapeOf(x), others)));
    features = shapeOf(x)[dim];
    Dims shape(rankOf(x), 1);
    shape[dim] = features;
    for (auto [number, kind] : llvm::enumerate(kinds))
      if (call.require(call.op.getOperand(number).getType() ==
                           typeOf(x).clone(kind == 'x' ? shapeOf(x) : features),
                       "has an operand " + Twine(number) +
                           " that does not fit the first"))
        in.push_back(call.operand(number).reshape(
            kind == 'x' ? shapeOf(x) : ArrayRef(shape)));
  }

  Tensor total(const Tensor &x) const { return sum(x, others); }
  Tensor deviation(const Tensor &variance) const {
    return sqrt(variance + epsilon);
  }
  Tensor normalize(const Tensor &centered, const Tensor &variance) const {
    return centered / deviation(variance) * in[1] + in[2];
  }
  void give(const Tensor &x, const Tensor &first, const Tensor &second) const {
    call.give({x.re, first.reshape(features).re, second.reshape(features).re});
  }

  Tensors in;
  double count = 0;

private:
  Expansion &call;
  Dims others;
  int64_t features = 0;
  double epsilon = 0;
};

void expandNormInference(Expansion &call) {
  Normalization n(call, "xffff", 1);
  if (call.ok())
    call.give(n.normalize(n.in[0] - n.in[3], n.in[4]).re);
}

void expandNormTraining(Expansion &call) {
  Normalization n(call, "xff", 3);
  if (!call.ok())
    return;
  Tensor mean = n.total(n.in[0]) / n.count, centered = n.in[0] - mean;
  Tensor variance = n.total(centered * centered) / n.count;
  n.give(n.normalize(centered, variance), mean, variance);
}

void expandNormGradient(Expansion &call) {
  Normalization n(call, "xfffx", 3);
  if (!call.ok())
    return;
  Tensor deviation = n.deviation(n.in[3]), incoming = n.in[4];
  Tensor normal = (n.in[0] - n.in[2]) / deviation;
  Tensor ofOffset = n.total(incoming), ofScale = n.total(incoming * normal);
  Tensor rest = incoming - ofOffset / n.count;
  rest = rest - normal * (ofScale / n.count);
  n.give(rest * (n.in[1] / deviation), ofScale, ofOffset);
}

/// Computes the exact top k, which meets any recall target.
void expandApproxTopK(Expansion &call) {
  for (StringRef unneeded :
       {"aggregate_to_topk", "is_fallback", "recall_target",
        "reduction_input_size_override", "top_k"})
    call.take(unneeded);
  int64_t dim = call.integer("reduction_dim");
  size_t count = std::max(call.op.getNumResults(), 1U);
  func::FuncOp comparator =
      soleComputation(call.op, call.take("called_computations"));
  if (!call.requireCounts(2 * count, count) ||
      !call.require(comparator && comparator.getBody().hasOneBlock() &&
                        !comparator->isAncestor(call.op),
                    "needs one comparator function in called_computations"))
    return;
  ValueRange inputs = call.op.getOperands().take_front(count);
  for (auto [x, kept] : llvm::zip(inputs, call.op.getResults()))
    if (!call.require(dim >= 0 && dim < std::min(rankOf(x), rankOf(kept)) &&
                          shapeOf(kept)[dim] <= shapeOf(x)[dim],
                      "needs a valid reduction_dim, along which each result is "
                      "no larger than its operand"))
      return;
  auto sort =
      SortOp::create(call.b, inputs.getTypes(), inputs, dim, BoolAttr());
  IRMapping mapping;
  comparator.getBody().cloneInto(&sort.getBody(), mapping);
  SmallVector<Value> results;
  for (auto [sorted, kept] : llvm::zip(sort.getResults(), call.op.getResults()))
    results.push_back(call.b.slice(sorted, dim, 0, shapeOf(kept)[dim]));
  call.give(results);
}

} // namespace
} // namespace rp::algorithms

std::function<void(rp::Expansion &)> rp::findTensorRule(StringRef target) {
  using namespace algorithms;
  return llvm::StringSwitch<void (*)(Expansion &)>(target)
      .Case("chlo.conj", expandConjugate)
      .Case("stablehlo.batch_norm_grad", expandNormGradient)
      .Case("stablehlo.batch_norm_inference", expandNormInference)
      .Case("stablehlo.batch_norm_training", expandNormTraining)
      .Case("stablehlo.fft", expandFourier)
      .Case("stablehlo.rng_bit_generator", expandRandomBits)
      .Case("ApproxTopK", expandApproxTopK)
      .Default(nullptr);
}
