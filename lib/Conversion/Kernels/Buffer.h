// Loads and stores of elements, on the flat memrefs that hold tensors.

#ifndef RP_LIB_CONVERSION_KERNELS_BUFFER_H
#define RP_LIB_CONVERSION_KERNELS_BUFFER_H

#include "rp/Codegen/Elements/Element.h"
#include "rp/Codegen/Evaluation/Index.h"
#include "rp/Conversion/Target.h"

namespace rp {

/// The flat memref of signless integers, f32 or f64 that holds such elements.
MemRefType storageFor(Type element, int64_t count);
inline MemRefType storageFor(Type shaped) {
  auto type = cast<ShapedType>(shaped);
  return storageFor(type.getElementType(), type.getNumElements());
}
/// Converts a constant's values to the layout of `storageFor`.
DenseElementsAttr storedForm(DenseElementsAttr values);

/// Allocates storage of this type, whose count may be symbolic. Returns the
/// allocation and a view of it.
std::pair<Value, Value> allocateStorage(Emitter &b, MemRefType type);
/// Frees the result of a `memref.alloc`, and marks both ops so that an
/// embedder's deallocation pass leaves them alone.
void release(Emitter &b, Value allocated);

/// Loads and stores on a flat memref, as wide as the index allows.
Num loadLanes(Emitter &b, Value memref, const Index &index);
/// With `streams`, aligned vectors use non-temporal stores.
void storeLanes(Value memref, const Index &index, Num value,
                bool streams = false);

/// A tensor's storage.
struct Buffer {
  Element load(Emitter &b, const Index &index) const;
  void store(const Index &index, const Element &value) const;
  /// Prefetches the elements `distance` after the consecutive positions
  /// `index`. They need not be within the buffer.
  void prefetch(Emitter &b, const Index &index, int64_t distance) const;

  Value memref;
  Type element;
  /// Whether stores are non-temporal; the task must then end in a fence.
  bool streams = false;
  /// If nonzero, each store also prefetches this many elements ahead.
  int64_t fetchesAhead = 0;
};

/// The memref's base address, as an i64.
Num addressOf(Emitter &b, Value memref);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_BUFFER_H
