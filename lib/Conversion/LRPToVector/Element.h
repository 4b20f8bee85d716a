#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_ELEMENT_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_ELEMENT_H

#include "Index.h"

namespace rp {

constexpr int64_t cacheLine = 64;

/// Tensor elements in registers, one a lane. Integers are signless, a float
/// narrower than f32 is held exactly in an f32, and a complex number is two
/// floats.
struct Element {
  Element() = default;
  Element(Num value, Num imaginary = {}) : value(value), imaginary(imaginary) {}

  /// Applies `change` to each part.
  Element map(function_ref<Num(Num)> change) const;
  Element splat(int64_t lanes) const;

  Num value, imaginary;
  /// The bits that were loaded, which spare a plain copy the encoding.
  Num stored;
};

using Elements = SmallVector<Element, 2>;

/// The parts of `elements` in a row, to pass through a loop or a branch, and
/// back.
Nums flatten(ArrayRef<Element> elements);
Elements unflatten(ArrayRef<Num> parts, ArrayRef<Element> like);

Element select(Num condition, const Element &then, const Element &otherwise);
/// `then()` where the scalar `condition` holds; it runs only there.
Element guarded(Num condition, function_ref<Element()> then,
                const Element &otherwise);

/// `value` is an integer, a float, or an array of two floats.
Element constantElement(Emitter &b, Attribute value, Type type);
Element zeroElement(Emitter &b, Type type);

/// A real element's bit pattern, in the width of its type, and back.
Num toBits(const Element &element, Type type);
Element fromBits(Num bits, Type type);

/// The flat memref of signless integers, f32 or f64 that holds such elements.
MemRefType storageFor(Type element, int64_t count);
inline MemRefType storageFor(Type shaped) {
  auto type = cast<ShapedType>(shaped);
  return storageFor(type.getElementType(), type.getNumElements());
}
/// The contents of a constant's storage.
DenseElementsAttr storedForm(DenseElementsAttr values);

/// Loads and stores on a flat memref, as wide as the index allows.
Num loadLanes(Emitter &b, Value memref, const Index &index);
/// With `streams`, aligned vectors go past the cache.
void storeLanes(Value memref, const Index &index, Num value,
                bool streams = false);

/// A tensor's storage.
struct Buffer {
  Element load(Emitter &b, const Index &index) const;
  void store(const Index &index, const Element &value) const;
  /// The position need not lie within the buffer.
  void prefetch(Emitter &b, const Index &index) const;

  Value memref;
  Type element;
  /// Whether stores go past the cache; the task must then end in a fence.
  bool streams = false;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_ELEMENT_H
