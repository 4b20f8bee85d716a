// A dot of f32 with nothing fused into it, as calls of the host's kernel.

#include "PackedPlan.h"

#include "rp/Conversion/HostCalls.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t mostPlainRows = 512, mostPlainColumns = 512,
                  mostStreamedColumns = 2048;

/// The stride that walks `dims` in row-major order, if one does.
std::optional<int64_t> strideAlong(ArrayRef<int64_t> dims,
                                   ArrayRef<int64_t> shape,
                                   ArrayRef<int64_t> strides) {
  int64_t stride = 0, count = 1;
  for (int64_t dim : llvm::reverse(dims)) {
    if (count == 1)
      stride = strides[dim];
    if (shape[dim] > 1 && strides[dim] != stride * count)
      return std::nullopt;
    count *= shape[dim];
  }
  return stride * int64_t{sizeof(float)};
}

struct StoredMatrices {
  BlockArgument input;
  PlainDot::Strides strides;
};

/// The operand must be an input of the kernel, or its transpose.
std::optional<StoredMatrices> findStored(Value operand, ArrayRef<int64_t> batch,
                                         ArrayRef<int64_t> summed) {
  ArrayRef<int64_t> shape = shapeOf(operand);
  Dims strides = stridesOf(shape);
  if (auto transpose = operand.getDefiningOp<TransposeOp>()) {
    operand = transpose.getOperand();
    strides = pick(stridesOf(shapeOf(operand)), transpose.getPermutation());
  }
  if (auto reshape = operand.getDefiningOp<ReshapeOp>())
    operand = reshape.getOperand();
  auto input = dyn_cast<BlockArgument>(operand);
  auto between = strideAlong(batch, shape, strides),
       free = strideAlong(otherDims(std::ssize(shape), batch, summed), shape,
                          strides),
       depth = strideAlong(summed, shape, strides);
  if (!input || !elementOf(input).isF32() || !between || !free || !depth ||
      std::min(*free, *depth) != sizeof(float))
    return std::nullopt;
  return StoredMatrices{input, {*between, *free, *depth}};
}

} // namespace

bool emitPlainDotKernel(Kernel &kernel) {
  Value root = kernel.results().front();
  auto op = root.getDefiningOp<DotGeneralOp>();
  if (!kernel.backend.callsPlainDots || kernel.results().size() != 1 || !op ||
      ContractionPlan::of(op).method != ContractionMethod::gemm ||
      !elementOf(root).isF32())
    return false;
  MatrixSizes size = MatrixSizes::of(op);
  DotDimensionsAttr dims = op.getDotDimensionNumbers();
  auto lhs = findStored(op->getOperand(0), dims.getLhsBatchingDimensions(),
                        dims.getLhsContractingDimensions()),
       rhs = findStored(op->getOperand(1), dims.getRhsBatchingDimensions(),
                        dims.getRhsContractingDimensions());
  if (!lhs || !rhs)
    return false;

  // If one operand is narrow, the other takes the role in which it needs no
  // packing.
  auto isAlongDepth = [](const StoredMatrices &x) {
    return x.strides.depth == sizeof(float);
  };
  bool isTransposed =
      size.rows < size.columns
          ? size.rows <= 2 * PlainDot::fewRows && isAlongDepth(*rhs) &&
                size.columns >= 8 * size.rows
          : size.columns <= PlainDot::fewRows && !isAlongDepth(*lhs) &&
                size.rows >= 8 * size.columns;
  if (isTransposed) {
    std::swap(lhs, rhs);
    std::swap(size.rows, size.columns);
  }
  int64_t mostColumns = size.rows <= PlainDot::fewRows && !isAlongDepth(*rhs)
                            ? mostStreamedColumns
                            : mostPlainColumns;
  auto [down, across] =
      cutResult(kernel,
                {kernel.extent(size.batches).staticFactor(),
                 plannedSize(kernel, size.rows),
                 plannedSize(kernel, size.columns), size.depth},
                mostPlainRows, mostColumns);
  auto cut = [&](Emitter &b) {
    return std::array{
        max(b.integer(down), divideUp(b.size(size.rows), mostPlainRows)),
        max(b.integer(across), divideUp(b.size(size.columns), mostColumns))};
  };
  auto countTasks = [&](Emitter &b) {
    auto [tall, wide] = cut(b);
    return b.size(size.batches) * tall * wide;
  };
  Dims slots{kernel.slots[lhs->input.getArgNumber()],
             kernel.slots[rhs->input.getArgNumber()], kernel.slots.back()};
  kernel.addStep(countTasks, [&](Task &task) {
    Emitter &b = task.b;
    // The fields of a `PlainDot`, in order.
    Nums fields;
    for (int64_t number : {size.batches, size.rows, size.columns, size.depth})
      fields.push_back(b.size(number));
    for (const PlainDot::Strides &own : {lhs->strides, rhs->strides})
      fields.append({b.size(own.batch), b.size(own.free), b.size(own.depth)});
    llvm::append_range(fields, cut(b));
    fields.push_back(b.integer(isTransposed));
    Buffer described = task.allocate(b.getI64Type(), std::ssize(fields));
    for (auto [number, field] : llvm::enumerate(fields))
      described.store(static_cast<int64_t>(number), field);
    SmallVector<Value> words{addressOf(b, described.memref).value()};
    for (int64_t slot : slots)
      words.push_back(addressOf(b, b.getBlock()->getArgument(slot)).value());
    words.push_back(task.number.value());
    func::CallOp::create(
        b, kernel.backend.getHostFunction(plainDotFunctionName, words.size()),
        words);
  });
  return true;
}

} // namespace rp
