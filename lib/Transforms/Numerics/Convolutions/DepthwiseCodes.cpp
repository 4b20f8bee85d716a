// Spells out a depthwise convolution of codes as one elementwise expression.
// Each of its blocks is a single term, so a pass for each would spend its time
// on memory.

#include "CodeConvolutions.h"

using namespace mlir;

namespace rp {

Value buildDepthwiseSum(ConvolutionOp op, const Sizes &sizes) {
  // A larger window would take long to compile.
  constexpr int64_t mostPositions = 64;
  ConvDimensionsAttr dims = op.getDimensionNumbers();
  ArrayRef<int64_t> input = dims.getInput(), filter = dims.getKernel();
  Quantized image = Quantized::ofOperand(op, 0),
            kernel = Quantized::ofOperand(op, 1);
  int64_t features = shapeOf(image.codes)[input[1]];
  Dims extents = pick(shapeOf(kernel.codes), filter.drop_front(2));
  if (static_cast<int64_t>(op.getFeatureGroupCount()) != features ||
      shapeOf(op)[dims.getOutput()[1]] != features || product(extents) == 1 ||
      product(extents) > mostPositions ||
      !ConvolutionBlocks::of(op, image, kernel).cutsWindow ||
      sizes.isSymbolic(countOf(image.codes) / shapeOf(image.codes)[input[0]]))
    return nullptr;

  TensorBuilder b(op);
  Type real = b.getF32Type();
  SmallVector<WindowDim> window = getWindow(op);
  auto valuesOf = [&](const Quantized &x) {
    Value codes = b.convert(x.codes, real);
    return x.shifts ? b.make<SubtractOp>(codes,
                                         x.spread(b, b.convert(x.shifts, real)))
                    : codes;
  };
  auto padded = [&](Value x) {
    Dims low(input.size()), high(low), between(low);
    for (auto [dim, each] : llvm::zip(input.drop_front(2), window))
      low[dim] = each.low, high[dim] = each.high,
      between[dim] = each.baseDilation - 1;
    return stored(b,
                  b.make<PadOp>(x, b.splat(scalarOf(real), b.getZeroAttr(real)),
                                low, high, between));
  };
  Value scales = image.spread(b, b.convert(image.scales, real));
  if (image.groups[input[1]] == features)
    scales = b.slice(scales, input[1], 0, 1);
  // Each pair has the codes, and then the scales.
  std::array<Value, 2> images{padded(valuesOf(image)), padded(scales)},
      kernels{valuesOf(kernel),
              kernel.spread(b, b.convert(kernel.scales, real))};
  kernels = {stored(b, kernels[0]), stored(b, kernels[1])};

  Dims shape(input.size()), order(input.size());
  for (auto [own, output] : llvm::zip_equal(input, dims.getOutput()))
    shape[own] = shapeOf(op)[output], order[output] = own;
  auto productAt = [&](Value x, Value weights, int64_t position) {
    Dims starts(input.size()), limits(shapeOf(x)), strides(input.size(), 1);
    for (auto [i, each, step] : llvm::enumerate(window, stridesOf(extents))) {
      int64_t dim = input[i + 2], place = position / step % each.size,
              tap = each.reversed ? each.size - 1 - place : place;
      starts[dim] = place * each.windowDilation;
      limits[dim] = starts[dim] + (shape[dim] - 1) * each.stride + 1;
      strides[dim] = each.stride;
      weights = b.slice(weights, filter[i + 2], tap, tap + 1);
    }
    return b.make<MultiplyOp>(
        b.broadcast(b.make<SliceOp>(x, starts, limits, strides), shape,
                    sequence(std::ssize(shape))),
        b.broadcast(b.reshape(weights, features), shape, input[1]));
  };
  Value total =
      b.splat(RankedTensorType::get(shape, real), b.getZeroAttr(real));
  for (int64_t position : llvm::seq(product(extents))) {
    Value sum = productAt(images[0], kernels[0], position),
          scale = productAt(images[1], kernels[1], position);
    total = b.make<AddOp>(total, b.make<MultiplyOp>(sum, scale));
  }
  return b.convert(b.make<TransposeOp>(total, order), elementOf(op));
}

} // namespace rp
