// A tensor value with arithmetic operators, for building `rp` ops.

#include "rp/Import/Solvers/Tensor.h"

#include "../Common/Common.h"

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Names.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

/// The operands' real parts, broadcast to a common shape.
SmallVector<Value> aligned(ArrayRef<Tensor> operands) {
  Dims shape;
  for (const Tensor &x : operands) {
    shape.resize(std::max(shape.size(), x.shape().size()), 1);
    for (auto [size, own] : llvm::zip(shape, x.shape()))
      size = own == 1 ? size : own;
  }
  return llvm::map_to_vector(
      operands, [&](const Tensor &x) { return x.real().to(shape).re; });
}

Tensor compare(Direction direction, const Tensor &x, const Tensor &y) {
  SmallVector<Value> both = aligned({x, y});
  return {*x.steps, x.steps->here().compare(direction, both[0], both[1])};
}

Tensor fromParts(const Tensor &re, const Tensor &im) {
  SmallVector<Value> parts = aligned({re, im});
  return {*re.steps, parts[0], parts[1]};
}

template <typename Op>
Tensor reduceWith(const Tensor &x, double first, ArrayRef<int64_t> given) {
  Dims dims, shape(x.shape());
  for (int64_t dim : given)
    shape[dims.emplace_back(x.dimAt(dim))] = 1;
  Value init = x.like(first).re;
  return x
      .map([&](Value part) {
        return x.steps->here().reduce(Op::getOperationName(), part, init, dims);
      })
      .reshape(shape);
}

SmallVector<Value> partsOf(ArrayRef<Tensor> tensors, ArrayRef<Tensor> like) {
  SmallVector<Value> parts;
  for (auto [x, kind] : llvm::zip_equal(tensors, like)) {
    parts.push_back(x.real().to(kind.shape()).re);
    if (kind.im)
      parts.push_back(x.imag().to(kind.shape()).re);
  }
  return parts;
}

Tensors tensorsOf(ValueRange parts, ArrayRef<Tensor> like) {
  auto next = parts.begin();
  return llvm::map_to_vector<4>(like, [&](const Tensor &kind) {
    return kind.map([&](Value) { return *next++; });
  });
}

} // namespace

Steps::Guard Steps::within(StringRef scope) {
  return {place,
          {place.origin, place.scopes + scope.str() + "/", place.hasSites}};
}

Steps::Guard Steps::withoutSites() {
  return {place, {place.origin, place.scopes, false}};
}

TensorBuilder &Steps::here() {
  // Record the scopes as JAX does, in a name stack, and make the original op
  // the call site.
  Location own = place.origin;
  if (!place.scopes.empty()) {
    LocationAttr source = Scope::of(place.origin).source;
    own = NameLoc::get(getStringAttr(place.scopes + "step"),
                       source ? Location(source) : place.origin);
  }
  setLoc(place.scopes.empty() ? own : CallSiteLoc::get(own, place.origin));
  NamedAttrList marks(inherited);
  if (!place.scopes.empty()) {
    marks.set(originAttrName, LocationAttr(getLoc()));
    marks.erase(mark::inside);
  }
  if (!place.hasSites)
    marks.set(mark::inside, getUnitAttr());
  setMarks(marks.getDictionary(getContext()));
  return *this;
}

Tensor Tensor::of(Steps &steps, Value value) {
  if (!isComplex(elementOf(value)))
    return {steps, value};
  Value re = steps.here().make<RealOp>(value);
  return {steps, re, steps.make<ImagOp>(value)};
}

Value Tensor::as(Type element) const {
  if (!isComplex(element))
    return steps->here().convert(re, element);
  Value other = imag().re;
  return steps->here().convert(steps->here().make<ComplexOp>(re, other),
                               element);
}

Tensor Tensor::map(function_ref<Value(Value)> change) const {
  steps->here();
  Value first = change(re);
  return {*steps, first, im ? change(im) : Value()};
}

Tensor Tensor::like(double value) const {
  Steps::Guard exact = steps->withoutSites();
  Type type = partType();
  TensorBuilder &b = steps->here();
  return {*steps, b.splat(scalarOf(type),
                          isFloat(type)
                              ? Attribute(b.getFloatAttr(type, value))
                              : b.getIntegerAttr(
                                    type, APInt(64, static_cast<int64_t>(value))
                                              .trunc(bitsOf(type))))};
}

Tensor Tensor::zeros(ArrayRef<int64_t> shape) const {
  return map([&](Value) { return like(0).to(shape).re; });
}

Tensor Tensor::number(int64_t value) const {
  TensorBuilder &b = steps->here();
  return {*steps, b.splat(scalarOf(b.getI32Type()),
                          b.getI32IntegerAttr(static_cast<int32_t>(value)))};
}

Tensor Tensor::positions(int64_t dim, int64_t count) const {
  Dims sizes(shape().size(), 1);
  sizes[dimAt(dim)] = count;
  return {*steps,
          steps->here().make<IotaOp>(
              RankedTensorType::get(sizes, steps->getI32Type()), dimAt(dim))};
}

Tensor Tensor::to(ArrayRef<int64_t> shape) const {
  return shape == this->shape() ? *this : map([&](Value x) {
    return steps->broadcast(x, shape, sequence(rankOf(x)));
  });
}

Tensor Tensor::convert(Type part) const {
  return map([&](Value x) { return steps->convert(x, part); });
}

Tensor Tensor::reshape(ArrayRef<int64_t> shape) const {
  return map([&](Value x) { return steps->reshape(x, shape); });
}

Tensor Tensor::permute(ArrayRef<int64_t> dims) const {
  return map(
      [&](Value x) { return steps->createOrFold<TransposeOp>(x, dims); });
}

Tensor Tensor::slice(int64_t dim, int64_t start, int64_t limit) const {
  return map(
      [&](Value x) { return steps->slice(x, dimAt(dim), start, limit); });
}

Tensor Tensor::pad(int64_t dim, int64_t size) const {
  Steps::Guard exact = steps->withoutSites();
  return map([&](Value x) { return steps->padWithZeros(x, dimAt(dim), size); });
}

Tensor Tensor::reverse(int64_t dim) const {
  return map([&](Value x) { return steps->make<ReverseOp>(x, dimAt(dim)); });
}

Tensor Tensor::take(int64_t dim, const Tensor &indices) const {
  dim = dimAt(dim);
  Dims sizes(shape());
  sizes[dim] = 1;
  auto numbers =
      GatherDimensionsAttr::get(steps->getContext(), otherDims(rankOf(re), dim),
                                dim, {}, {}, dim, /*indexVectorDim=*/1);
  Value flat = indices.reshape(countOf(indices.re)).re;
  return map([&](Value x) {
    return steps->make<GatherOp>(x, flat, numbers, sizes, BoolAttr());
  });
}

Tensor Tensor::conj() const {
  return im ? Tensor(*steps, re, (-imag()).re) : *this;
}

Tensor Tensor::operator-() const {
  Steps::Guard exact = steps->withoutSites();
  return map([&](Value x) { return steps->make<NegateOp>(x); });
}

Tensor Tensor::operator~() const { return apply<NotOp>(*this); }

Tensor apply(StringRef op, ArrayRef<Tensor> operands) {
  SmallVector<Value> values = aligned(operands);
  Steps &steps = *operands.front().steps;
  OpBuilder &b = steps.here();
  return {steps, b.create(steps.getLoc(), b.getStringAttr(op), values,
                          values.back().getType())
                     ->getResult(0)};
}

Tensor operator+(const Tensor &x, const Tensor &y) {
  Tensor re = apply<AddOp>({x, y});
  if (!x.im && !y.im)
    return re;
  return fromParts(re,
                   x.im && y.im ? x.imag() + y.imag() : (x.im ? x : y).imag());
}

Tensor operator-(const Tensor &x, const Tensor &y) {
  Tensor re = apply<SubtractOp>({x, y});
  if (!y.im)
    return x.im ? fromParts(re, x.imag()) : re;
  return fromParts(re, x.im ? x.imag() - y.imag() : -y.imag());
}

Tensor
multiplyParts(const Tensor &x, const Tensor &y,
              function_ref<Tensor(const Tensor &, const Tensor &)> times) {
  Tensor re = times(x.real(), y.real());
  if (!x.im && !y.im)
    return re;
  Tensor im = x.im ? times(x.imag(), y.real()) : times(x.real(), y.imag());
  if (!x.im || !y.im)
    return fromParts(re, im);
  re = re - times(x.imag(), y.imag());
  return fromParts(re, im + times(x.real(), y.imag()));
}

Tensor operator*(const Tensor &x, const Tensor &y) {
  return multiplyParts(x, y, [](const Tensor &first, const Tensor &second) {
    return apply<MultiplyOp>({first, second});
  });
}

Tensor operator/(const Tensor &x, const Tensor &y) {
  if (!y.im)
    return multiplyParts(x, y, [](const Tensor &first, const Tensor &second) {
      return apply<DivideOp>({first, second});
    });
  // Dividing by the length twice avoids a square, which could overflow.
  Tensor length = abs(y);
  return x * (y.conj() / length) / length;
}

Tensor operator==(const Tensor &x, const Tensor &y) {
  Tensor isSame = compare(Direction::EQ, x, y);
  return x.im ? isSame & (x.imag() == y.imag()) : isSame;
}

Tensor operator!=(const Tensor &x, const Tensor &y) { return ~(x == y); }

#define RP_DEFINE(op, result)                                                  \
  Tensor operator op(const Tensor &x, const Tensor &y) { return result; }
RP_DEFINE(%, apply<RemainderOp>({x, y}))
RP_DEFINE(&, apply<AndOp>({x, y}))
RP_DEFINE(|, apply<OrOp>({x, y}))
RP_DEFINE(^, apply<XorOp>({x, y}))
RP_DEFINE(<<, apply<ShiftLeftOp>({x, y}))
RP_DEFINE(>>, apply<ShiftRightLogicalOp>({x, y}))
RP_DEFINE(<, compare(Direction::LT, x, y))
RP_DEFINE(<=, compare(Direction::LE, x, y))
RP_DEFINE(>, compare(Direction::GT, x, y))
RP_DEFINE(>=, compare(Direction::GE, x, y))
#undef RP_DEFINE

Tensor select(const Tensor &condition, const Tensor &then,
              const Tensor &otherwise) {
  Tensor re = apply<SelectOp>({condition, then, otherwise});
  if (!then.im && !otherwise.im)
    return re;
  return fromParts(re,
                   apply<SelectOp>({condition, then.imag(), otherwise.imag()}));
}

Tensor abs(const Tensor &x) {
  if (x.im)
    return hypot(x.real(), x.imag());
  Steps::Guard exact = x.steps->withoutSites();
  return apply<AbsOp>(x);
}

Tensor hypot(const Tensor &x, const Tensor &y) {
  Value z = fromParts(x, y).as(ComplexType::get(x.partType()));
  return {*x.steps, x.steps->here().make<AbsOp>(z)};
}

Tensor roughSize(const Tensor &x) {
  Steps::Guard steering = x.steps->withoutSites();
  Tensor size = abs(x.real());
  return x.im ? size + abs(x.imag()) : size;
}

Tensor concatenate(int64_t dim, ArrayRef<Tensor> parts) {
  Steps &steps = *parts.front().steps;
  auto join = [&](Tensor (Tensor::*part)() const) {
    auto values = llvm::map_to_vector(
        parts, [&](const Tensor &x) { return (x.*part)().re; });
    return steps.here().make<ConcatenateOp>(values, parts.front().dimAt(dim));
  };
  bool isComplex = llvm::any_of(parts, [](const Tensor &x) { return x.im; });
  return {steps, join(&Tensor::real),
          isComplex ? join(&Tensor::imag) : Value()};
}

Tensor sum(const Tensor &x, ArrayRef<int64_t> dims) {
  return reduceWith<AddOp>(x, 0, dims);
}

Tensor greatest(const Tensor &x, ArrayRef<int64_t> dims) {
  Steps::Guard exact = x.steps->withoutSites();
  return reduceWith<MaximumOp>(x, isBool(x.partType()) ? 0 : -1, dims);
}

Tensor leastWhere(const Tensor &condition, const Tensor &values, int64_t dim,
                  int64_t otherwise) {
  auto last = static_cast<double>(otherwise);
  return reduceWith<MinimumOp>(select(condition, values, last), last, dim);
}

Tensor dot(const Tensor &x, int64_t xDim, const Tensor &y, int64_t yDim,
           int64_t batched) {
  Steps &steps = *x.steps;
  auto dims =
      DotDimensionsAttr::get(steps.getContext(), sequence(batched),
                             sequence(batched), x.dimAt(xDim), y.dimAt(yDim));
  return multiplyParts(x, y, [&](const Tensor &left, const Tensor &right) {
    auto op = DotGeneralOp::create(steps.here(), left.re, right.re, dims);
    if (steps.tags)
      op->setAttr(precisionAttrName, steps.tags);
    op->setAttr(importedAttrName, steps.getUnitAttr());
    return Tensor(steps, op);
  });
}

Tensors repeat(ArrayRef<Tensor> state,
               function_ref<Tensor(ArrayRef<Tensor>)> proceeds,
               function_ref<Tensors(ArrayRef<Tensor>)> body) {
  Steps &b = *state.front().steps;
  SmallVector<Value> inputs = partsOf(state, state);
  SmallVector<Type> types(ValueRange(inputs).getTypes());
  auto op = WhileOp::create(b.here(), types, inputs);
  auto enter = [&](Region &region) {
    SmallVector<Location> places(types.size(), op.getLoc());
    return tensorsOf(b.createBlock(&region, {}, types, places)->getArguments(),
                     state);
  };
  Value condition = proceeds(enter(op.getCond())).reshape({}).re;
  ReturnOp::create(b, condition);
  SmallVector<Value> next = partsOf(body(enter(op.getBody())), state);
  ReturnOp::create(b, next);
  b.setInsertionPointAfter(op);
  return tensorsOf(op.getResults(), state);
}

Tensors loop(const Tensor &begin, const Tensor &end, int64_t step,
             ArrayRef<Tensor> state, LoopBody body) {
  Tensors all(state);
  all.push_back(begin);
  all = repeat(
      all, [&](ArrayRef<Tensor> now) { return now.back() < end; },
      [&](ArrayRef<Tensor> now) {
        Tensors next = body(now.back(), now.drop_back());
        next.push_back(now.back() + begin.number(step));
        return next;
      });
  all.pop_back();
  return all;
}

Tensors loop(int64_t end, int64_t step, ArrayRef<Tensor> state, LoopBody body) {
  Tensor begin = state.front().number(0);
  return loop(begin, begin.number(end), step, state, body);
}

} // namespace rp::algorithms
