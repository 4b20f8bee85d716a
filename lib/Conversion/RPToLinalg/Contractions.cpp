// Dots and convolutions of any sizes, as a sum for each element of the result.

#include "TensorEvaluator.h"

#include "rp/Codegen/Elements/Products.h"

using namespace mlir;

namespace rp {
namespace {

Nums pickFrom(ArrayRef<Num> values, ArrayRef<int64_t> positions) {
  return llvm::map_to_vector<4>(
      positions, [&](int64_t position) { return values[position]; });
}

/// Puts each of `values` at its position.
void place(MutableArrayRef<Num> into, ArrayRef<int64_t> positions,
           ArrayRef<Num> values) {
  for (auto [position, value] : llvm::zip_equal(positions, values))
    into[position] = value;
}

/// `read` takes the coordinates of a result and of a term, and returns the two
/// elements to multiply.
Values sumProducts(TensorEvaluator &values, ArrayRef<Num> sizes,
                   ArrayRef<Num> depth,
                   function_ref<Elements(ArrayRef<Num>, ArrayRef<Num>)> read) {
  Emitter &b = values.b;
  ProductSum sum(values.op);
  return values.generate(
      values.op->getResultTypes(), sizes,
      [&](ArrayRef<Num> result, ArrayRef<Element>) {
        Value initial = getInitial(values.op);
        Elements first = sum.start(
            b, 1, initial ? values.extract(initial, result).value : Num());
        if (sum.plan.unit) {
          Num count = b.integer(1);
          for (Num size : depth)
            count = count * size;
          return Elements{sum.sumInUnit(first, count, [&](Num number) {
            Nums term(depth.size());
            for (auto [place, size] :
                 llvm::zip(llvm::reverse(term), llvm::reverse(depth)))
              place = number % size, number = number / size;
            return read(result, term);
          })};
        }
        Index position =
            Index::variable(positionOf(b, result, sizes), maxElements);
        return Elements{sum.finish(foldOver(
            b, depth, first, [&](ArrayRef<Num> term, ArrayRef<Element> state) {
              Elements pair = read(result, term);
              return sum.add(state, positionOf(b, term, depth), pair[0],
                             pair[1], [&](Num step) {
                               return values.randomBits(values.op, position,
                                                        step);
                             });
            }))};
      });
}

Values lowerDot(TensorEvaluator &values) {
  DotDimensionsAttr dims = getDotDimensions(values.op);
  OperandRange operands = values.op->getOperands();
  ArrayRef<int64_t> batch[] = {dims.getLhsBatchingDimensions(),
                               dims.getRhsBatchingDimensions()};
  ArrayRef<int64_t> summed[] = {dims.getLhsContractingDimensions(),
                                dims.getRhsContractingDimensions()};
  Dims free[2];
  Nums lhs = values.sizesOf(operands[0]), sizes = pickFrom(lhs, batch[0]);
  for (int side : {0, 1}) {
    free[side] = otherDims(rankOf(operands[side]), batch[side], summed[side]);
    sizes.append(pickFrom(values.sizesOf(operands[side]), free[side]));
  }
  return sumProducts(
      values, sizes, pickFrom(lhs, summed[0]),
      [&](ArrayRef<Num> result, ArrayRef<Num> term) {
        Elements pair;
        ArrayRef<Num> rest = result.drop_front(batch[0].size());
        for (int side : {0, 1}) {
          Nums at(rankOf(operands[side]));
          place(at, batch[side], result.take_front(batch[side].size()));
          place(at, free[side], rest.take_front(free[side].size()));
          place(at, summed[side], term);
          rest = rest.drop_front(free[side].size());
          pair.push_back(values.extract(operands[side], at));
        }
        return pair;
      });
}

/// The length that `count` elements span when they are `dilation` apart.
Num dilated(Num count, int64_t dilation) {
  return max((count - 1) * dilation + 1, count.like(0));
}

/// Sizes and coordinates are by role, as in `ConvDimensionsAttr`.
Values lowerConvolution(TensorEvaluator &values, ConvolutionOp op) {
  Emitter &b = values.b;
  ConvDimensionsAttr dims = op.getDimensionNumbers();
  Window window = getWindow(op);
  Dims summed = ContractionPlan::of(op).summedRoles;
  Nums image = pickFrom(values.sizesOf(op.getLhs()), dims.getInput()),
       kernel = pickFrom(values.sizesOf(op.getRhs()), dims.getKernel());
  auto batchGroups = static_cast<int64_t>(op.getBatchGroupCount()),
       groups = batchGroups * static_cast<int64_t>(op.getFeatureGroupCount());

  Nums output{image[0] / batchGroups, kernel[1]}, sizes(image.size());
  for (auto [i, dim] : llvm::enumerate(window)) {
    Num padded = dilated(image[i + 2], dim.baseDilation) + (dim.low + dim.high),
        room = padded - dilated(kernel[i + 2], dim.windowDilation);
    output.push_back(select((padded > 0) & (room >= 0), room / dim.stride + 1,
                            b.integer(0)));
  }
  place(sizes, dims.getOutput(), output);

  return sumProducts(
      values, sizes, pickFrom(kernel, summed),
      [&](ArrayRef<Num> result, ArrayRef<Num> term) {
        Nums out = pickFrom(result, dims.getOutput()), tap(kernel.size());
        place(tap, summed, term);
        tap[1] = out[1];
        Nums pixel{out[0], tap[0]};
        if (groups > 1) {
          Num group = out[1] / (kernel[1] / groups);
          Num &grouped = pixel[batchGroups > 1 ? 0 : 1];
          grouped = grouped + group * (batchGroups > 1 ? output[0] : kernel[0]);
        }
        Num inside = b.boolean(true);
        for (auto [i, dim] : llvm::enumerate(window)) {
          Num at = out[i + 2] * dim.stride + tap[i + 2] * dim.windowDilation -
                   dim.low;
          inside = inside & (at >= 0) &
                   (at < dilated(image[i + 2], dim.baseDilation)) &
                   (at % dim.baseDilation == 0);
          pixel.push_back(at / dim.baseDilation);
          if (dim.reversed)
            tap[i + 2] = kernel[i + 2] - 1 - tap[i + 2];
        }
        auto read = [&](Value tensor, ArrayRef<int64_t> roles,
                        ArrayRef<Num> byRole) {
          Nums at(roles.size());
          place(at, roles, byRole);
          return values.extract(tensor, at);
        };
        return Elements{
            guarded(
                inside,
                [&] { return read(op.getLhs(), dims.getInput(), pixel); },
                zeroElement(b, elementOf(op.getLhs()))),
            read(op.getRhs(), dims.getKernel(), tap)};
      });
}

} // namespace

Values lowerContraction(TensorEvaluator &values) {
  auto convolution = dyn_cast<ConvolutionOp>(values.op);
  return convolution ? lowerConvolution(values, convolution) : lowerDot(values);
}

} // namespace rp
