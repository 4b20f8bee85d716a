// A tensor's elements in registers.

#include "rp/Codegen/Elements/Element.h"

#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {

Element Element::map(function_ref<Num(Num)> change) const {
  return {change(value), imaginary ? change(imaginary) : Num()};
}

Element Element::splat(int64_t lanes) const {
  return map([&](Num part) { return part.splat(lanes); });
}

Nums flatten(ArrayRef<Element> elements) {
  Nums parts;
  for (const Element &element : elements) {
    parts.push_back(element.value);
    if (element.imaginary)
      parts.push_back(element.imaginary);
  }
  return parts;
}

Elements unflatten(ArrayRef<Num> parts, ArrayRef<Element> like) {
  Elements elements;
  for (const Element &element : like)
    elements.push_back(element.map([&](Num) { return parts.consume_front(); }));
  return elements;
}

Element select(Num condition, const Element &then, const Element &otherwise) {
  return {select(condition, then.value, otherwise.value),
          then.imaginary
              ? select(condition, then.imaginary, otherwise.imaginary)
              : Num()};
}

Element guarded(Num condition, function_ref<Element()> then,
                const Element &otherwise) {
  return unflatten(condition.emitter().branch(
                       condition, [&] { return flatten(then()); },
                       [&] { return flatten(otherwise); }),
                   otherwise)[0];
}

Element constantElement(Emitter &b, Attribute value, Type type) {
  if (auto parts = dyn_cast<ArrayAttr>(value))
    return {b.constant(cast<FloatAttr>(parts[0])),
            b.constant(cast<FloatAttr>(parts[1]))};
  APInt bits = isa<FloatAttr>(value)
                   ? cast<FloatAttr>(value).getValue().bitcastToAPInt()
                   : cast<IntegerAttr>(value).getValue();
  return fromBits(b.integer(bits.getSExtValue(), bits.getBitWidth()), type);
}

Element zeroElement(Emitter &b, Type type) {
  if (auto complex = dyn_cast<ComplexType>(type)) {
    Num zero = zeroElement(b, complex.getElementType()).value;
    return {zero, zero};
  }
  Element zero = fromBits(b.integer(0, bitsOf(type)), type);
  // f8E8M0FNU has no zero, but a convolution's padding must still add nothing.
  zero.value = zero.value.like(0);
  return zero;
}

Num toBits(const Element &element, Type type) {
  if (element.stored)
    return element.stored;
  return isFloat(type) ? encodeFloat(element.value, layoutOf(type))
                       : element.value;
}

Element fromBits(Num bits, Type type) {
  Element element(isFloat(type) ? decodeFloat(bits, layoutOf(type)) : bits);
  element.stored = bits;
  return element;
}

Elements
foldOver(Emitter &b, ArrayRef<Num> sizes, ArrayRef<Element> state,
         function_ref<Elements(ArrayRef<Num>, ArrayRef<Element>)> body) {
  Nums coordinates(sizes.size());
  std::function<Nums(size_t, ArrayRef<Num>)> nest = [&](size_t dim,
                                                        ArrayRef<Num> parts) {
    if (dim == sizes.size())
      return flatten(body(coordinates, unflatten(parts, state)));
    return b.loop(b.integer(0), sizes[dim], parts,
                  [&](Num counter, ArrayRef<Num> current) {
                    coordinates[dim] = counter;
                    return nest(dim + 1, current);
                  });
  };
  return unflatten(nest(0, flatten(state)), state);
}

} // namespace rp
