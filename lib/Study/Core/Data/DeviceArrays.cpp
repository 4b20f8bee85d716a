// Keeps a study's large arrays on the device that runs its programs, and
// compares them there.

#include "DeviceArrays.h"

#include "../Digest.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace rp {
namespace {

/// A result with fewer elements is faster to copy to the host than to compare
/// on a GPU.
constexpr int64_t leastKeptOnGpu = 1 << 16;

/// Builds the input of `distanceFromLanes`. It uses one reduction of three
/// inputs, because such a reduction adds in order.
SmallVector<Value> buildLaneFigures(TensorBuilder &b, Value got,
                                    Value reference) {
  int64_t chunks = llvm::divideCeilSigned(countOf(got), chunkSize);
  auto inLanes = [&](Value x) {
    return b.reshape(
        b.padWithZeros(b.reshape(x, countOf(x)), 0, chunks * chunkSize),
        {chunks, chunkSize / laneCount, laneCount});
  };
  Value mine = inLanes(got), theirs = inLanes(reference),
        gap = b.make<AbsOp>(b.make<SubtractOp>(mine, theirs));
  Type real = b.getF64Type();
  SmallVector<Value> inputs{b.make<MultiplyOp>(gap, gap),
                            b.make<MultiplyOp>(theirs, theirs), gap};
  auto fold = ReduceOp::create(
      b, SmallVector<Type>(3, RankedTensorType::get({chunks, laneCount}, real)),
      inputs,
      SmallVector<Value>(3, b.splat(scalarOf(real), b.getZeroAttr(real))),
      Dims{1});
  OpBuilder::InsertionGuard guard(b);
  ValueRange x =
      b.createBlock(&fold.getBody(), {}, SmallVector<Type>(6, scalarOf(real)),
                    SmallVector<Location>(6, b.getLoc()))
          ->getArguments();
  ReturnOp::create(b, ValueRange{b.make<AddOp>(x[0], x[3]),
                                 b.make<AddOp>(x[1], x[4]),
                                 b.make<MaximumOp>(x[2], x[5])});
  return fold.getResults();
}

/// Builds the same flags as `topAgreementsOf`.
SmallVector<Value> buildAgreements(TensorBuilder &b, Value got,
                                   Value reference) {
  int64_t columns = shapeOf(got).back();
  Dims shape{countOf(got) / columns, columns};
  auto overRows = [&](StringRef combiner, Value x, Attribute first) {
    return b.reduce(combiner, x, b.splat(scalarOf(elementOf(x)), first), 1);
  };
  auto bestOf = [&](Value x) {
    x = b.make<SelectOp>(b.compare(Direction::NE, x, x), b.real(x, -HUGE_VAL),
                         x);
    Value top = overRows(MaximumOp::getOperationName(), x,
                         b.getF64FloatAttr(-HUGE_VAL));
    Value places =
        b.make<IotaOp>(RankedTensorType::get(shape, b.getI64Type()), 1);
    places = b.make<SelectOp>(
        b.compare(Direction::EQ, x, b.broadcast(top, shape, 0)), places,
        b.integer(places, columns));
    return overRows(MinimumOp::getOperationName(), places,
                    b.getI64IntegerAttr(columns));
  };
  got = b.reshape(got, shape);
  Value mine = bestOf(got),
        agrees =
            b.compare(Direction::EQ, mine, bestOf(b.reshape(reference, shape)));
  return {b.make<AndOp>(agrees, overRows(AndOp::getOperationName(),
                                         b.compare(Direction::EQ, got, got),
                                         b.getBoolAttr(true)))};
}

} // namespace

LogicalResult DeviceArrays::open(const PipelineOptions &pipeline) {
  options = {
      .cpu = pipeline.cpu, .cache = pipeline.cache, .device = pipeline.device};
  return report(context, Gpu::open(pipeline.device).moveInto(gpu));
}

FailureOr<SmallVector<ArrayView>>
DeviceArrays::place(ArrayRef<ArrayView> given) {
  SmallVector<ArrayView> placed(given);
  if (!gpu)
    return placed;
  references.clear();
  arguments.resize(given.size());
  for (auto [array, kept] : llvm::zip_equal(placed, arguments)) {
    std::string digest = digestOf(array);
    if (kept.first != digest || kept.second.type != array.type) {
      kept = {digest, Array()};
      if (failed(report(context, gpu->upload(array).moveInto(kept.second))))
        return failure();
    }
    array = kept.second;
  }
  return placed;
}

FailureOr<SmallVector<Array>> DeviceArrays::allocate(TypeRange types) {
  SmallVector<Array> results;
  for (Type each : types) {
    RankedTensorType type = tensorLike(each);
    bool stays = gpu && isFloat(type.getElementType()) &&
                 type.getNumElements() >= leastKeptOnGpu;
    if (failed(report(context,
                      (stays ? gpu->allocate(type) : Array::allocate(type))
                          .moveInto(results.emplace_back()))))
      return failure();
  }
  return results;
}

FailureOr<SmallVector<Array>> DeviceArrays::fetch(ArrayRef<Array> results) {
  SmallVector<Array> fetched(results);
  for (Array &array : fetched)
    if (isOnGpu(array) &&
        failed(report(context, gpu->download(array).moveInto(array))))
      return failure();
  return fetched;
}

FailureOr<SmallVector<Array>>
DeviceArrays::runOnGpu(Body body, const Array &result, const Array &reference) {
  Array &theirs = references[reference.data];
  if (!theirs.data &&
      failed(report(context, gpu->upload(reference).moveInto(theirs))))
    return failure();
  std::unique_ptr<Executable> &program =
      programs[{reinterpret_cast<void *>(body), result.type}];
  if (!program) {
    TensorBuilder b(UnknownLoc::get(context), context);
    OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
    b.setInsertionPointToEnd(module->getBody());
    SmallVector<Type> types(2, result.type);
    auto function =
        func::FuncOp::create(b, "main", b.getFunctionType(types, {}));
    b.setInsertionPointToEnd(function.addEntryBlock());
    auto wide = llvm::map_to_vector(function.getArguments(), [&](Value x) {
      return b.convert(x, b.getF64Type());
    });
    auto end = func::ReturnOp::create(b, body(b, wide[0], wide[1]));
    function.setFunctionType(b.getFunctionType(types, end.getOperandTypes()));
    program = Executable::compile(*module, "main", options);
  }
  if (!program)
    return failure();
  FailureOr<SmallVector<Array>> figures = program->allocateResults();
  if (failed(figures) ||
      failed(program->run(viewsOf({result, theirs}), viewsOf(*figures))))
    return failure();
  return figures;
}

FailureOr<Distance> DeviceArrays::distanceOf(const Array &result,
                                             const Array &reference) {
  if (isOnGpu(result)) {
    FailureOr<SmallVector<Array>> figures =
        runOnGpu(buildLaneFigures, result, reference);
    if (failed(figures))
      return failure();
    if (std::optional<Distance> distance =
            distanceFromLanes(*figures, result.partType()))
      return *distance;
  }
  FailureOr<SmallVector<Array>> own = fetch(result);
  if (failed(own))
    return failure();
  return rp::distanceOf(own->front(), reference);
}

FailureOr<int64_t> DeviceArrays::countAgreements(const Array &result,
                                                 const Array &reference) {
  if (!isOnGpu(result))
    return llvm::count(topAgreementsOf(result, reference), 1);
  FailureOr<SmallVector<Array>> rows =
      runOnGpu(buildAgreements, result, reference);
  if (failed(rows))
    return failure();
  return std::count(rows->front().data,
                    rows->front().data + rows->front().size(), 1);
}

} // namespace rp
