// A tensor's elements in registers.

#ifndef RP_CODEGEN_ELEMENTS_ELEMENT_H
#define RP_CODEGEN_ELEMENTS_ELEMENT_H

#include "rp/Emit/Emitter.h"
#include "rp/Support/Tensors.h"

namespace rp {

/// Tensor elements in registers, one per lane. Integers are signless, a float
/// narrower than f32 is held exactly in an f32, and a complex number is two
/// floats.
struct Element {
  Element() = default;
  Element(Num value, Num imaginary = {}) : value(value), imaginary(imaginary) {}

  /// Applies `change` to the real part, and to the imaginary part if any.
  Element map(function_ref<Num(Num)> change) const;
  Element splat(int64_t lanes) const;

  Num value, imaginary;
  /// The bits as they were loaded, so that a plain copy need not encode them.
  Num stored;
};

using Elements = SmallVector<Element, 2>;

/// Convert `elements` to a flat list of their parts, which can pass through a
/// loop or a branch, and back.
Nums flatten(ArrayRef<Element> elements);
Elements unflatten(ArrayRef<Num> parts, ArrayRef<Element> like);

Element select(Num condition, const Element &then, const Element &otherwise);
/// Returns `then()` if the scalar `condition` holds, and runs it only then.
Element guarded(Num condition, function_ref<Element()> then,
                const Element &otherwise);

/// `value` is an integer, a float, or an array of two floats.
Element constantElement(Emitter &b, Attribute value, Type type);
Element zeroElement(Emitter &b, Type type);

/// Convert a real element to its bit pattern, in its type's width, and back.
Num toBits(const Element &element, Type type);
Element fromBits(Num bits, Type type);

/// Runs `body` on each coordinate below the i64 `sizes` in row-major order,
/// threading `state` through.
Elements
foldOver(Emitter &b, ArrayRef<Num> sizes, ArrayRef<Element> state,
         function_ref<Elements(ArrayRef<Num>, ArrayRef<Element>)> body);

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_ELEMENT_H
