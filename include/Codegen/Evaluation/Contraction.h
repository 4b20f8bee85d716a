// Maps the terms of a dot or a convolution to positions in its operands.

#ifndef RP_CODEGEN_EVALUATION_CONTRACTION_H
#define RP_CODEGEN_EVALUATION_CONTRACTION_H

#include "rp/Codegen/Elements/Products.h"
#include "rp/Codegen/Evaluation/Evaluator.h"

namespace rp {

/// The least and the greatest of the codes that `multipliesBytes` accepts, as
/// integers.
std::pair<int64_t, int64_t> rangeOfCodes(Value codes);

/// A dot or a convolution as a batch of matrix products:
///   result[batch, free 0, free 1] = sum over depth of
///       operand 0[batch, free 0, depth] * operand 1[batch, free 1, depth]
/// A convolution's groups are the batch, and its patches are operand 0.
class Contraction : public ProductSum {
public:
  /// Dimensions that are flattened into one axis, with their strides in each
  /// operand and in the result.
  struct Axis {
    Dims shape, strides[2], resultStrides;

    int64_t size() const { return product(shape); }
    Strided in(int side) const { return {shape, strides[side]}; }
    Strided inResult() const { return {shape, resultStrides}; }
    /// The size of the innermost dimension that is not 1, and its stride.
    std::pair<int64_t, int64_t> innermost(int side) const;
  };

  explicit Contraction(Operation *op);

  /// An operand's factor in each of the `planes()` products that one pair of
  /// elements makes.
  Nums factors(Evaluator &values, int side, const Index &inBatch,
               const Index &inFree, const Index &inDepth) const;

  /// Makes each step along `depth` a pair of terms, if the operands are bytes.
  /// A factor is then an i32 that holds two i16s, for `addPairsOfProducts`.
  void pairTerms();
  /// Does the same if the factors are bf16 values. A factor is then an f32
  /// whose upper half is the first term.
  void pairBf16Terms();

  /// An operand's scales for these elements, in f32.
  Num scalesOf(Evaluator &values, int side, const Index &inBatch,
               const Index &inFree, const Index &inDepth) const;
  /// Converts a finished sum over the whole depth to the result's type.
  Element resultOf(Evaluator &values, Num sum, const Index &inBatch,
                   const Index (&inFree)[2]) const;
  /// Whether scales are applied to several blocks of the sum.
  bool scalesBlocks() const {
    return scaleBlock > 0 && scaleBlock < depth.size();
  }

  /// The position of an element in operand `side`, which must not be patches.
  Index positionOf(Emitter &b, int side, const Index &inBatch,
                   const Index &inFree, const Index &inDepth) const;
  Index positionInResult(Emitter &b, const Index &inBatch,
                         const Index (&inFree)[2]) const;

  /// The results at `index`, each summed in its own lane, without packing.
  Element sumDirectly(Evaluator &values, const Index &index) const;

  /// Whether this operand's elements are picked out of a padded image.
  bool isPatches(int side) const { return side == 0 && isa<ConvolutionOp>(op); }

  /// The number of terms in one line of the window, if they are adjacent in the
  /// image and it has few features; else 0. `factors` may then be asked for a
  /// whole line at once.
  int64_t lineOfPatch() const;

  Axis batch, free[2], depth;
  /// How many steps along `depth` share both scales; 0 without scales.
  int64_t scaleBlock = 0;
  int64_t termsPerStep = 1;
  /// Each operand, with any scales and zero points.
  Quantized operands[2];

private:
  void describeDot();
  /// Returns false, and changes nothing, if the terms do not come in pairs.
  bool halveDepth();
  Num bf16PairsAt(Evaluator &values, int side, const Index &inBatch,
                  const Index &inFree, const Index &inDepth) const;
  Num pairsAt(Evaluator &values, int side, const Index &position) const;
  Element sumBlocks(Evaluator &values, const Index &inBatch,
                    const Index (&inFree)[2], int64_t lanes) const;
  void describeConvolution(ConvolutionOp convolution);
  Element read(Evaluator &values, int side, const Index &inBatch,
               const Index &inFree, const Index &inDepth) const;
  Element readPatches(Evaluator &values, const Index &group,
                      const Index &inFree, const Index &inDepth) const;

  Element readLineOfPatch(Evaluator &values, const Index &inFree,
                          const Index &inDepth) const;
  /// A term's coordinates in the dilated image, which may be in the padding.
  Coordinates placeInImage(Emitter &b, const Index &group, const Index &inFree,
                           const Index &inDepth) const;

  /// For a convolution: the role of each dimension of `free[0]` and of `depth`,
  /// as in `ConvDimensionsAttr`, and the start offset of a reversed kernel.
  Dims freeRoles, depthRoles;
  int64_t kernelStart = 0;
  /// This contraction as it was before `pairBf16Terms`.
  std::shared_ptr<const Contraction> unpaired;
};

} // namespace rp

#endif // RP_CODEGEN_EVALUATION_CONTRACTION_H
