// Turns a convolution of codes into a dot of the image's patches, whose kernel
// has byte instructions and applies each block's scales in registers. Each
// block keeps its terms in order, and so does their sum, so no bit changes.

#include "CodeConvolutions.h"

using namespace mlir;

namespace rp {
namespace {

/// With fewer output features, copying the patches would cost more than it
/// saves. So it would with fewer input features, if the sum is one block.
constexpr int64_t leastFeatures = 16;
/// The patches may take this many bytes for each element of the image and of
/// the result.
constexpr int64_t mostPatchBytes = 16;

/// The terms of the dot go by run of features, then by position in the window,
/// and then by feature.
class PatchDot {
public:
  explicit PatchDot(ConvolutionOp op)
      : b(op), op(op), dims(op.getDimensionNumbers()), window(getWindow(op)),
        image(Quantized::ofOperand(op, 0)), kernel(Quantized::ofOperand(op, 1)),
        blocks(ConvolutionBlocks::of(op, image, kernel)),
        features(shapeOf(image.codes)[dims.getInput()[1]]),
        run(blocks.run ? blocks.run : features),
        runs(llvm::divideCeilSigned(features, run)),
        positions(MatrixSizes::of(op).depth / features),
        pixels(product(pick(shapeOf(op), dims.getOutput().drop_front(2)))),
        hasBlocks(blocks.cutsWindow && runs * positions > 1),
        paddedRun(hasBlocks
                      ? std::max(static_cast<int64_t>(llvm::PowerOf2Ceil(run)),
                                 leastTileBlock)
                      : run) {}

  bool suits(const Sizes &sizes) {
    int64_t depth = runs * positions * paddedRun,
            examples = shapeOf(op)[dims.getOutput()[0]];
    // Floats gain only if their blocks are short, as in a network's first
    // layer.
    bool fitsTile = !multipliesBytes(op) ? hasBlocks && run < leastFeatures
                    : hasBlocks          ? paddedRun <= mostByteBlock
                                         : depth <= mostByteProducts;
    // A padded code must equal its zero point.
    bool canPad =
        !image.shifts || (runs * paddedRun == features &&
                          (blocks.cutsWindow || countOf(image.shifts) == 1));
    return canPad && (hasBlocks || run >= leastFeatures) &&
           shapeOf(op)[dims.getOutput()[1]] >= leastFeatures && fitsTile &&
           llvm::all_of(
               window,
               [](const WindowDim &each) { return each.baseDilation == 1; }) &&
           !sizes.isSymbolic(countOf(image.codes) / examples) &&
           !sizes.isSymbolic(shapeOf(kernel.codes)) &&
           pixels * depth <=
               mostPatchBytes *
                   ((countOf(image.codes) + countOf(op)) / examples);
  }

  Value build() {
    Quantized patches = asRows(image, /*isImage=*/true),
              weights = asRows(kernel, /*isImage=*/false);
    // Otherwise each of the kernel's tasks would transpose them again. A frozen
    // program keeps the stored weights.
    patches.codes = stored(b, patches.codes);
    if (positions > 1)
      weights.codes = stored(b, weights.codes);
    ArrayRef<int64_t> output = dims.getOutput();
    int64_t examples = shapeOf(op)[output[0]], outputs = shapeOf(op)[output[1]];
    // The dot's columns are the dimension that the result has last.
    bool hasFeaturesLast = output[1] == rankOf(op) - 1;
    Quantized &lhs = hasFeaturesLast ? patches : weights,
              &rhs = hasFeaturesLast ? weights : patches;
    Dims shape = hasFeaturesLast ? Dims{examples, pixels, outputs}
                                 : Dims{outputs, examples, pixels};
    Value dot = b.make<DotGeneralOp>(
        TypeRange(typeOf(op).clone(shape)), ValueRange{lhs.codes, rhs.codes},
        b.getNamedAttr("dot_dimension_numbers",
                       DotDimensionsAttr::get(b.getContext(), {}, {},
                                              {rankOf(lhs.codes) - 1},
                                              {rankOf(rhs.codes) - 1})));
    setScaledOperands(dot.getDefiningOp(), lhs, rhs);
    Dims order(output), back(order.size());
    if (hasFeaturesLast)
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    else
      std::swap(order[0], order[1]);
    for (auto [place, dim] : llvm::enumerate(order))
      back[dim] = static_cast<int64_t>(place);
    return b.make<TransposeOp>(b.reshape(dot, pick(shapeOf(op), order)), back);
  }

private:
  /// Takes [example, position..., run, term] to [example, pixel, depth].
  Value patchesOf(Value x, Value padding) {
    int64_t rank = rankOf(x), examples = shapeOf(x)[0],
            terms = shapeOf(x).back();
    Dims shape{examples, pixels, runs * positions * terms};
    if (llvm::all_of(window, std::mem_fn(&WindowDim::isTrivial)))
      return b.reshape(x, shape);
    Dims low(rank), high(rank),
        extents = pick(shapeOf(op), dims.getOutput().drop_front(2));
    for (auto [i, each] : llvm::enumerate(window)) {
      low[i + 1] = each.low, high[i + 1] = each.high;
      extents.push_back(each.size);
    }
    x = b.make<PadOp>(x, padding, low, high, Dims(rank));
    ArrayRef<int64_t> padded = shapeOf(x).drop_front().drop_back(2);
    auto type = RankedTensorType::get(extents, b.getI64Type());
    Value places = b.splat(type, b.getI64IntegerAttr(0));
    for (auto [i, each, stride] : llvm::enumerate(window, stridesOf(padded)))
      for (auto [dim, step] : {std::pair{i, each.stride},
                               {i + window.size(), each.windowDilation}})
        places = b.make<AddOp>(
            places, b.make<MultiplyOp>(b.make<IotaOp>(type, dim),
                                       b.integer(places, step * stride)));
    x = b.make<GatherOp>(b.reshape(x, {examples, product(padded), runs, terms}),
                         b.reshape(places, {pixels, positions}),
                         GatherDimensionsAttr::get(b.getContext(), {0, 2, 4},
                                                   {1}, {}, {}, {1},
                                                   /*indexVectorDim=*/2),
                         Dims{examples, 1, runs, terms}, BoolAttr());
    return b.reshape(x, shape);
  }

  /// Takes [output, position..., run, term] to [output, depth].
  Value weightsOf(Value x) {
    Dims reversed;
    for (auto [i, each] : llvm::enumerate(window))
      if (each.reversed)
        reversed.push_back(static_cast<int64_t>(i) + 1);
    int64_t outputs = shapeOf(x)[0], terms = shapeOf(x).back();
    x = b.reshape(b.make<ReverseOp>(x, reversed),
                  {outputs, positions, runs, terms});
    return b.reshape(b.make<TransposeOp>(x, Dims{0, 2, 1, 3}),
                     {outputs, runs * positions * terms});
  }

  /// Lays an operand out with the dot's terms last.
  Quantized asRows(const Quantized &x, bool isImage) {
    ArrayRef<int64_t> own = isImage ? dims.getInput() : dims.getKernel();
    int64_t outer = own[isImage ? 0 : 1], last = std::ssize(own) - 1;
    Dims order = joined(outer, own.drop_front(2), own[isImage ? 1 : 0]),
         shape = pick(shapeOf(x.codes), order);
    shape.back() = runs;
    auto layOut = [&](Value values, Value padding) {
      Type element = elementOf(values);
      return isImage
                 ? patchesOf(values, padding ? b.reshape(padding, {})
                                             : b.splat(scalarOf(element),
                                                       b.getZeroAttr(element)))
                 : weightsOf(values);
    };
    Value codes =
        b.padWithZeros(b.make<TransposeOp>(x.codes, order), last, runs * run);
    codes = b.padWithZeros(b.reshape(codes, joined(shape, run)), last + 1,
                           paddedRun);
    Quantized rows{layOut(codes, blocks.cutsWindow ? nullptr : x.shifts)};

    // The image's padding has scales of 0.
    bool varies = isImage ? blocks.cutsWindow
                          : countOf(x.scales) > shapeOf(x.scales)[outer];
    rows.groups = Dims(shapeOf(rows.codes));
    rows.groups[0] = x.groups[outer];
    if (varies) {
      llvm::fill(rows.groups, 1);
      rows.groups.back() = paddedRun;
    }
    auto ofBlocks = [&](Value each) {
      if (!varies)
        return b.reshape(each, countGroups(shapeOf(rows.codes), rows.groups));
      each = b.make<TransposeOp>(x.spread(b, each), order);
      Dims strides(order.size(), 1);
      strides.back() = run;
      each = b.make<SliceOp>(each, Dims(order.size()), shapeOf(each), strides);
      return layOut(b.reshape(each, joined(shape, 1)), nullptr);
    };
    rows.scales = ofBlocks(x.scales);
    rows.shifts = x.shifts ? ofBlocks(x.shifts) : nullptr;
    return rows;
  }

  TensorBuilder b;
  ConvolutionOp op;
  ConvDimensionsAttr dims;
  SmallVector<WindowDim> window;
  Quantized image, kernel;
  ConvolutionBlocks blocks;
  int64_t features, run, runs, positions, pixels;
  bool hasBlocks;
  /// The kernel needs blocks whose length is a power of two.
  int64_t paddedRun;
};

} // namespace

Value buildPatchDot(ConvolutionOp op, const Sizes &sizes) {
  if (op.getFeatureGroupCount() > 1)
    return nullptr;
  PatchDot dot(op);
  return dot.suits(sizes) ? dot.build() : nullptr;
}

} // namespace rp
