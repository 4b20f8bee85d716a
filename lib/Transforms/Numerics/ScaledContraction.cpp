// Expands a contraction of codes into a plain one for each block of its sum.

#include "ScaledContraction.h"

#include "rp/Dialect/RP/CountedLoop.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// How many elements along `dim` share a scale; 0 if all of them do.
int64_t runOf(const Quantized &x, int64_t dim) {
  return x.scales && x.groups[dim] < shapeOf(x.codes)[dim] ? x.groups[dim] : 0;
}

/// A tensor of which each block takes a slice.
struct Sliced {
  struct Cut {
    int64_t dim, advance, length;
  };

  /// `block` holds the block's index along each cut.
  Value partAt(TensorBuilder &b, ArrayRef<Value> block) const {
    Value zero = b.splat(scalarOf(b.getI64Type()), b.getI64IntegerAttr(0));
    SmallVector<Value> starts(rankOf(whole), zero);
    Dims sizes(shapeOf(whole));
    for (auto [cut, number] : llvm::zip_equal(cuts, block)) {
      sizes[cut.dim] = cut.length;
      starts[cut.dim] = b.make<MultiplyOp>(number, buildSize(b, cut.advance));
    }
    Value part = sizes == shapeOf(whole)
                     ? whole
                     : b.make<DynamicSliceOp>(whole, starts, sizes);
    if (groupDim) {
      sizes[*groupDim + 1] *= sizes[*groupDim];
      sizes.erase(sizes.begin() + *groupDim);
    }
    return b.reshape(part, sizes);
  }

  Value whole;
  SmallVector<Cut> cuts = {};
  /// The dimension of a convolution's groups, which `partAt` merges back into
  /// the next dimension.
  std::optional<int64_t> groupDim = std::nullopt;
};

class ScaledContraction {
public:
  ScaledContraction(Operation *op, const Quantized &lhs, const Quantized &rhs)
      : b(op), op(op), convolution(dyn_cast<ConvolutionOp>(op)),
        areIntegers(isInteger(elementOf(lhs.codes)) &&
                    isInteger(elementOf(rhs.codes))),
        areBytes(std::max(bitsOf(elementOf(lhs.codes)),
                          bitsOf(elementOf(rhs.codes))) <= 8) {
    SmallVector<Type> types{elementOf(op->getResult(0))};
    for (const Quantized *x : {&lhs, &rhs})
      if (x->scales)
        types.append({elementOf(x->codes), elementOf(x->scales)});
    real = realTypeFor(types);
    for (auto [side, x] : llvm::enumerate(std::array{lhs, rhs})) {
      values[side].whole = x.codes;
      if (x.shifts) {
        Type wide = b.getIntegerType(areBytes ? 16 : 32);
        Value codes = b.convert(x.codes, wide);
        values[side].whole =
            b.make<SubtractOp>(codes, x.spread(b, b.convert(x.shifts, wide)));
      }
      factors[side].whole = x.scales ? x.spread(b, b.convert(x.scales, real))
                                     : b.splat(typeOf(x.codes).clone(real),
                                               b.getFloatAttr(real, 1));
    }
    if (convolution)
      cutConvolution(ConvolutionBlocks::of(convolution, lhs, rhs));
    else
      cutDot(lhs, rhs);
  }

  Value build(function_ref<Value(Operation *)> finish, int64_t parts) {
    Value zero = b.splat(scalarOf(b.getI64Type()), b.getI64IntegerAttr(0));
    if (product(counts) == 1)
      return blockAt(SmallVector<Value>(counts.size(), zero), finish);
    int64_t blocks = product(counts),
            length = llvm::divideCeilSigned(blocks, parts);
    Value total = sumBlocks(0, length, finish);
    for (int64_t first = length; first < blocks; first += length)
      total = b.make<AddOp>(
          total, sumBlocks(first, std::min(length, blocks - first), finish));
    return total;
  }

private:
  Value sumBlocks(int64_t first, int64_t length,
                  function_ref<Value(Operation *)> finish) {
    Value none =
        b.splat(typeOf(op->getResult(0)).clone(real), b.getZeroAttr(real));
    return buildCountedLoop(
        b, length, none, [&](Value number, ValueRange total) {
          if (first > 0)
            number = b.make<AddOp>(number, buildSize(b, first));
          SmallVector<Value> block;
          for (auto [count, stride] : llvm::zip(counts, stridesOf(counts))) {
            Value quotient = b.make<DivideOp>(number, buildSize(b, stride));
            block.push_back(b.make<RemainderOp>(quotient, buildSize(b, count)));
          }
          return SmallVector{b.make<AddOp>(total[0], blockAt(block, finish))};
        })[0];
  }

  /// Cuts a pair of summed dimensions into blocks of length `run`, or into one
  /// block if `run` is 0. The last block is padded with zeros. The scales are
  /// sliced to one per block.
  void cut(std::array<int64_t, 2> dims, int64_t run) {
    int64_t size = shapeOf(values[0].whole)[dims[0]], length = run ? run : size;
    counts.push_back(llvm::divideCeilSigned(size, length));
    for (int side : {0, 1}) {
      int64_t dim = dims[side];
      values[side].whole =
          b.padWithZeros(values[side].whole, dim, counts.back() * length);
      values[side].cuts.push_back({dim, length, length});
      Value &scales = factors[side].whole;
      Dims strides(rankOf(scales), 1);
      strides[dim] = length;
      scales = b.make<SliceOp>(scales, Dims(strides.size(), 0), shapeOf(scales),
                               strides);
      factors[side].cuts.push_back({dim, 1, 1});
    }
  }

  void cutDot(const Quantized &lhs, const Quantized &rhs) {
    DotDimensionsAttr dims = getDotDimensions(op);
    for (auto [left, right] : llvm::zip(dims.getLhsContractingDimensions(),
                                        dims.getRhsContractingDimensions()))
      cut({left, right}, std::gcd(runOf(lhs, left), runOf(rhs, right)));
  }

  void cutConvolution(ConvolutionBlocks blocks) {
    ConvDimensionsAttr dims = convolution.getDimensionNumbers();
    ArrayRef<int64_t> image = dims.getInput(), kernel = dims.getKernel();
    int64_t features = shapeOf(op->getOperand(1))[kernel[0]];
    auto groups = static_cast<int64_t>(convolution.getFeatureGroupCount());
    cutsWindow = blocks.cutsWindow;

    for (Sliced *pair : {values, factors}) {
      if (cutsWindow)
        spellOutWindow(pair[0].whole, pair[1].whole);
      else if (pair == factors)
        for (auto [across, within] :
             llvm::drop_begin(llvm::zip(image, kernel), 2)) {
          pair[0].whole = b.slice(pair[0].whole, across, 0, 1);
          pair[1].whole = b.slice(pair[1].whole, within, 0, 1);
        }
      Dims shape(shapeOf(pair[0].whole));
      shape[image[1]] = features;
      shape.insert(shape.begin() + image[1], groups);
      pair[0] = {b.reshape(pair[0].whole, shape), {}, image[1]};
    }
    cut({image[1] + 1, kernel[0]}, blocks.run);
    if (!cutsWindow)
      return;
    for (auto [i, window] : llvm::enumerate(getWindow(convolution))) {
      int64_t dim = image[i + 2],
              results = shapeOf(convolution)[dims.getOutput()[i + 2]];
      counts.push_back(window.size);
      for (Sliced *pair : {values, factors}) {
        pair[0].cuts.push_back({dim + (dim > image[1]), window.windowDilation,
                                (results - 1) * window.stride + 1});
        pair[1].cuts.push_back({kernel[i + 2], 1, 1});
      }
    }
  }

  /// Applies the padding, the image's dilation and the reversal as explicit
  /// ops.
  void spellOutWindow(Value &image, Value &kernel) {
    ConvDimensionsAttr dims = convolution.getDimensionNumbers();
    Dims low(rankOf(image), 0), high(low), between(low), reversed;
    for (auto [i, window] : llvm::enumerate(getWindow(convolution))) {
      int64_t dim = dims.getInput()[i + 2];
      low[dim] = window.low, high[dim] = window.high,
      between[dim] = window.baseDilation - 1;
      if (window.reversed)
        reversed.push_back(dims.getKernel()[i + 2]);
    }
    Type element = elementOf(image);
    image =
        b.make<PadOp>(image, b.splat(scalarOf(element), b.getZeroAttr(element)),
                      low, high, between);
    kernel = b.make<ReverseOp>(kernel, reversed);
  }

  Operation *contract(const Sliced (&pair)[2], ArrayRef<Value> block,
                      bool isPointwise, Type sumType) {
    Value lhs = pair[0].partAt(b, block), rhs = pair[1].partAt(b, block);
    if (isFloat(sumType)) {
      lhs = b.convert(lhs, sumType);
      rhs = b.convert(rhs, sumType);
    }
    Operation *part = b.plainContraction(op, lhs, rhs, sumType);
    if (auto own = dyn_cast<ConvolutionOp>(part); own && isPointwise) {
      own.removePaddingAttr();
      own.removeLhsDilationAttr();
      own.removeRhsDilationAttr();
      own.removeWindowReversalAttr();
    }
    return part;
  }

  /// The product of the two scales, for each result.
  Value scalesAt(ArrayRef<Value> block) {
    ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
    if (convolution) {
      Value scales = contract(factors, block, true, real)->getResult(0);
      Dims own(shape);
      if (!cutsWindow)
        for (int64_t dim :
             convolution.getDimensionNumbers().getOutput().drop_front(2))
          own[dim] = 1;
      scales.setType(typeOf(scales).clone(own));
      return b.broadcast(scales, shape, sequence(std::ssize(shape)));
    }
    DotDimensionsAttr dims = getDotDimensions(op);
    Value spread[2];
    int64_t next = std::ssize(dims.getLhsBatchingDimensions());
    for (int side : {0, 1}) {
      Value scales = factors[side].partAt(b, block);
      ArrayRef<int64_t> batch = side ? dims.getRhsBatchingDimensions()
                                     : dims.getLhsBatchingDimensions();
      Dims sizes, places;
      for (int64_t dim : otherDims(rankOf(scales),
                                   side ? dims.getRhsContractingDimensions()
                                        : dims.getLhsContractingDimensions())) {
        const int64_t *found = llvm::find(batch, dim);
        sizes.push_back(shapeOf(scales)[dim]);
        places.push_back(found == batch.end() ? next++ : found - batch.begin());
      }
      spread[side] = b.broadcast(b.reshape(scales, sizes), shape, places);
    }
    return b.make<MultiplyOp>(spread[0], spread[1]);
  }

  Value blockAt(ArrayRef<Value> block,
                function_ref<Value(Operation *)> finish) {
    Operation *part =
        contract(values, block, cutsWindow, areIntegers ? exactType() : real);
    Value sum = b.convert(
        finish && !areIntegers ? finish(part) : part->getResult(0), real);
    return b.make<MultiplyOp>(sum, scalesAt(block));
  }

  /// The fastest type that holds each sum of a block of integer codes.
  Type exactType() {
    int64_t terms = cutsWindow ? 1 : MatrixSizes::of(op).depth;
    for (Sliced::Cut cut : values[1].cuts)
      terms = cutsWindow
                  ? terms * cut.length
                  : terms / shapeOf(op->getOperand(1))[cut.dim] * cut.length;
    if (areBytes && terms * 255 * 255 <= 1 << 24)
      return b.getF32Type();
    return b.getIntegerType(areBytes && terms <= mostByteProducts ? 32 : 64);
  }

  TensorBuilder b;
  Operation *op;
  ConvolutionOp convolution;
  bool areIntegers, areBytes;
  Type real;
  Sliced values[2], factors[2];
  /// How many blocks there are along each cut.
  Dims counts;
  bool cutsWindow = false;
};

} // namespace

ConvolutionBlocks ConvolutionBlocks::of(ConvolutionOp op,
                                        const Quantized &image,
                                        const Quantized &kernel) {
  ArrayRef<int64_t> imageDims = op.getDimensionNumbers().getInput(),
                    kernelDims = op.getDimensionNumbers().getKernel();
  int64_t features = shapeOf(kernel.codes)[kernelDims[0]],
          run = runOf(image, imageDims[1]);
  run = run % features == 0             ? 0
        : op.getFeatureGroupCount() > 1 ? std::gcd(run, features)
                                        : run;
  run = std::gcd(run, runOf(kernel, kernelDims[0]));
  bool cutsWindow = run > 0;
  for (auto [across, within] :
       llvm::drop_begin(llvm::zip(imageDims, kernelDims), 2))
    cutsWindow |= runOf(image, across) > 0 || runOf(kernel, within) > 0;
  return {run, cutsWindow};
}

Value buildScaledContraction(Operation *op, const Quantized &lhs,
                             const Quantized &rhs,
                             function_ref<Value(Operation *)> finish,
                             int64_t parts) {
  if (countOf(lhs.codes) > 0 && countOf(rhs.codes) > 0)
    return ScaledContraction(op, lhs, rhs).build(finish, parts);
  return TensorBuilder(op).real(op->getResult(0), 0);
}

} // namespace rp
