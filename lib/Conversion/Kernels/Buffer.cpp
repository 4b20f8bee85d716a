// Loads and stores of elements, on the flat memrefs that hold tensors.

#include "Buffer.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace rp {
namespace {

Value address(Emitter &b, const Index &index) {
  return arith::IndexCastOp::create(b, b.getIndexType(), index.emit(b).value());
}

bool isStoredAsItself(Type element) {
  return isa<Float32Type, Float64Type>(element);
}

} // namespace

MemRefType storageFor(Type element, int64_t count) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return MemRefType::get({2 * count}, complex.getElementType());
  return MemRefType::get({count}, isStoredAsItself(element)
                                      ? element
                                      : IntegerType::get(element.getContext(),
                                                         8 * bytesOf(element)));
}

DenseElementsAttr storedForm(DenseElementsAttr values) {
  RankedTensorType type = tensorLike(storageFor(values.getType()));
  if (isBool(values.getElementType())) {
    auto bytes = llvm::to_vector_of<int8_t>(values.getValues<bool>());
    return DenseElementsAttr::get(type, ArrayRef(bytes));
  }
  ArrayRef<char> raw = values.getRawData();
  SmallVector<char> repeated;
  if (values.isSplat() && isComplex(values.getElementType()))
    for (int64_t i = 0; i < values.size(); ++i)
      llvm::append_range(repeated, raw);
  return DenseElementsAttr::getFromRawBuffer(
      type, repeated.empty() ? raw : ArrayRef<char>(repeated));
}

std::pair<Value, Value> allocateStorage(Emitter &b, MemRefType type) {
  if (Extent::of(b, type.getNumElements()).constant()) {
    Value storage = memref::AllocOp::create(b, type);
    return {storage, storage};
  }
  Value bytes = memref::AllocOp::create(
      b, MemRefType::get({ShapedType::kDynamic}, b.getI8Type()),
      address(b, Extent::of(b, totalBytes(type))),
      b.getI64IntegerAttr(cacheLine));
  return {bytes,
          memref::ViewOp::create(b, type, bytes, address(b, 0), ValueRange())};
}

void release(Emitter &b, Value allocated) {
  Operation *dealloc = memref::DeallocOp::create(b, allocated);
  for (Operation *op : {allocated.getDefiningOp(), dealloc})
    op->setAttr(bufferization::BufferizationDialect::kManualDeallocation,
                b.getUnitAttr());
}

Num addressOf(Emitter &b, Value memref) {
  return b.wrap(memref::ExtractAlignedPointerAsIndexOp::create(b, memref))
      .cast<arith::IndexCastOp>(b.getI64Type());
}

Num loadLanes(Emitter &b, Value memref, const Index &index) {
  if (index.isUniform())
    return b.wrap(memref::LoadOp::create(b, memref, address(b, index)));
  int64_t lanes = index.laneCount();
  auto type = VectorType::get(lanes, elementOf(memref));
  std::optional<int64_t> stride = index.stride();
  if (!stride) {
    Num positions = index.emit(b);
    return b.wrap(vector::GatherOp::create(
        b, type, memref, address(b, 0), positions.value(),
        b.boolean(true).splat(lanes).value(),
        b.constant(b.getZeroAttr(type)).value()));
  }
  if (*stride == 1)
    return b.wrap(
        vector::LoadOp::create(b, type, memref, address(b, index.first())));

  if (std::abs(*stride) <= mostShuffledStride) {
    int64_t reach = *stride * (lanes - 1), back = std::min<int64_t>(reach, 0);
    Dims positions = sequence(lanes);
    for (int64_t &position : positions)
      position = position * *stride - back;
    return loadLanes(b, memref,
                     index.first() + back + Index::lanes(std::abs(reach) + 1))
        .shuffle(positions);
  }
  Index first = Index::variable(index.first().emit(b), countOf(memref));
  Nums scalars;
  for (int64_t lane = 0; lane < lanes; ++lane)
    scalars.push_back(loadLanes(b, memref, first + lane * *stride));
  return b.concatenate(scalars);
}

void storeLanes(Value memref, const Index &index, Num value, bool streams) {
  Emitter &b = value.emitter();
  int64_t lanes = index.laneCount();
  if (lanes == 1) {
    memref::StoreOp::create(b, value.value(), memref, address(b, index));
  } else if (index.stride() == 1) {
    Value vector = value.splat(lanes).value();
    Value first = address(b, index.first());
    int64_t bytes = lanes * value.width() / 8;
    Num aligned = b.boolean(false);
    if (streams && bytes % cacheLine == 0) {
      Num offset = b.wrap(first).cast<arith::IndexCastOp>(b.getI64Type());
      aligned =
          (addressOf(b, memref) + offset * (bytes / lanes)) % cacheLine == 0;
    }
    auto store = [&](bool past) {
      vector::StoreOp::create(b, vector, memref, first, past,
                              llvm::MaybeAlign(past ? cacheLine : 0));
      return Nums();
    };
    b.branch(
        aligned, [&] { return store(true); }, [&] { return store(false); });
  } else {
    Num positions = index.emit(b);
    for (int64_t lane = 0; lane < lanes; ++lane)
      storeLanes(memref, Index::variable(positions.lane(lane), countOf(memref)),
                 value.lane(lane));
  }
}

Element Buffer::load(Emitter &b, const Index &index) const {
  if (isComplex(element)) {
    int64_t lanes = index.laneCount();
    if (index.stride() != 1)
      return {loadLanes(b, memref, index * 2),
              loadLanes(b, memref, index * 2 + 1)};
    Num pairs =
        loadLanes(b, memref, index.first() * 2 + Index::lanes(2 * lanes));
    return {pairs.shuffle(everyNth(2, lanes, 0)),
            pairs.shuffle(everyNth(2, lanes, 1))};
  }
  Num stored = loadLanes(b, memref, index);
  if (isStoredAsItself(element))
    return stored;
  return isBool(element) ? stored != 0
                         : fromBits(stored.resize(bitsOf(element)), element);
}

void Buffer::prefetch(Emitter &b, const Index &index, int64_t distance) const {
  for (int64_t lane = 0; lane < index.laneCount();
       lane += cacheLine / bytesOf(element))
    memref::PrefetchOp::create(b, memref,
                               address(b, (index.first() + (distance + lane)) *
                                              (isComplex(element) ? 2 : 1)),
                               /*isWrite=*/false,
                               /*localityHint=*/b.hints.prefetchesIntoL1 ? 3
                                                                         : 2,
                               /*isDataCache=*/true);
  // This fence becomes no instruction. Without it, LLVM moves a loop's
  // prefetches into one burst, during which the loop's own loads stall.
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst, "singlethread");
}

void Buffer::store(const Index &index, const Element &value) const {
  if (fetchesAhead != 0 && !index.isUniform() && index.stride() == 1)
    prefetch(value.value.emitter(), index, fetchesAhead);
  if (!isComplex(element))
    return storeLanes(memref, index,
                      isStoredAsItself(element)
                          ? value.value
                          : toBits(value, element).resize(8 * bytesOf(element)),
                      streams);
  if (index.stride() != 1) {
    storeLanes(memref, index * 2, value.value);
    return storeLanes(memref, index * 2 + 1, value.imaginary);
  }
  int64_t lanes = index.laneCount();
  Dims interleaved;
  for (int64_t lane = 0; lane < lanes; ++lane)
    interleaved.append({lane, lanes + lane});
  Num parts = value.value.emitter().concatenate(flatten(value.splat(lanes)));
  storeLanes(memref, index.first() * 2 + Index::lanes(2 * lanes),
             parts.shuffle(interleaved));
}

} // namespace rp
