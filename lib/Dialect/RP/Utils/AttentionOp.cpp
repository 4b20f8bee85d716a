// The type rule of `rp.attention`, and the separate ops that define it.

#include "../IR/Check.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Quantization.h"

using namespace mlir;

namespace rp {
namespace {

class AttentionSteps {
public:
  AttentionSteps(AttentionOp op, OpBuilder &builder)
      : op(op), b(op.getLoc(), builder), last(rankOf(op) - 1),
        real(realTypeFor({elementOf(op.getQuery()), elementOf(op.getKey()),
                          elementOf(op.getValue())})) {
    NamedAttrList marks(inheritedFrom(op));
    marks.set(mark::inside, b.getUnitAttr());
    b.setMarks(marks.getDictionary(b.getContext()));
  }

  Value build() {
    Value scores = buildScores();
    Value largest =
              perQuery(MaximumOp::getOperationName(), scores, -HUGE_VAL, 0),
          powers = b.make<ExpOp>(
              b.make<SubtractOp>(scores, stretch(largest, shapeOf(scores)))),
          sum = perQuery(AddOp::getOperationName(), powers, 0, 1),
          factor = b.make<DivideOp>(b.real(sum, 1), sum),
          values = forEachHead(op.getValue()), result;
    if (elementOf(values) == real) {
      result = dot(b.make<MultiplyOp>(powers, stretch(factor, shapeOf(powers))),
                   values, last - 1);
    } else {
      result = dot(b.convert(powers, elementOf(values)), values, last - 1);
      result = b.make<MultiplyOp>(result, stretch(factor, shapeOf(result)));
    }
    result = b.convert(result, elementOf(op));
    if (!hasMark(op.getOperation(), mark::inside))
      result.getDefiningOp()->removeDiscardableAttr(mark::inside);
    return result;
  }

private:
  Value stretch(Value x, ArrayRef<int64_t> shape) {
    return shapeOf(x) == shape ? x : b.broadcast(x, shape, sequence(last + 1));
  }

  /// Repeats each head of the keys or values for its queries.
  Value forEachHead(Value x) {
    for (int64_t dim = 0; dim < last - 1; ++dim) {
      Dims shape(shapeOf(x)), wide(shape);
      int64_t copies = shapeOf(op)[dim] / std::max<int64_t>(shape[dim], 1);
      if (shape[dim] == shapeOf(op)[dim])
        continue;
      wide.insert(wide.begin() + dim + 1, copies);
      shape[dim] *= copies;
      x = b.reshape(b.broadcast(x, wide, otherDims(last + 2, dim + 1)), shape);
    }
    return x;
  }

  Value dot(Value lhs, Value rhs, int64_t summed) {
    auto made = DotGeneralOp::create(
        b, lhs, rhs,
        DotDimensionsAttr::get(b.getContext(), sequence(last - 1),
                               sequence(last - 1), last, summed));
    made.getResult().setType(made.getType().clone(real));
    // The dot has no tags, so an importer's precision model applies to it.
    made->setAttr(sourceTagsAttrName, b.getArrayAttr({}));
    for (StringRef name : {mark::attention, mark::weighted})
      if (hasMark(op.getOperation(), name))
        setMark(made, name);
    return made;
  }

  /// Reduces over the keys from `identity`. A query that sees no key gets
  /// `instead`.
  Value perQuery(StringRef combiner, Value x, double identity, double instead) {
    Value total = b.reshape(
        b.reduce(combiner, x,
                 b.splat(scalarOf(real), b.getFloatAttr(real, identity)), last),
        joined(shapeOf(x).drop_back(), 1));
    Value isEmpty = b.compare(Direction::EQ, total, b.real(total, identity));
    return b.make<SelectOp>(isEmpty, b.real(total, instead), total);
  }

  Value buildScores() {
    Value scores = dot(op.getQuery(), forEachHead(op.getKey()), last);
    auto channels = static_cast<double>(shapeOf(op.getQuery()).back());
    scores = b.make<MultiplyOp>(
        scores,
        b.real(scores, op.getScaleAttr() ? op.getScaleAttr().getValueAsDouble()
                                         : 1 / std::sqrt(channels)));
    if (FloatAttr given = op.getSoftCapAttr()) {
      Value cap = b.real(scores, given.getValueAsDouble());
      scores = b.make<MultiplyOp>(b.make<TanhOp>(b.make<DivideOp>(scores, cap)),
                                  cap);
    }
    auto keep = [&](Value isSeen) {
      scores = b.make<SelectOp>(isSeen, scores, b.real(scores, -HUGE_VAL));
    };
    if (op.getCausal() || op.getWindow()) {
      Type places = typeOf(scores).clone(b.getI64Type());
      Value query = b.make<IotaOp>(places, last - 1),
            key = b.make<IotaOp>(places, last);
      if (op.getCausal())
        keep(b.compare(Direction::GE, query, key));
      if (IntegerAttr window = op.getWindowAttr())
        keep(b.compare(Direction::LT, b.make<SubtractOp>(query, key),
                       b.integer(key, window.getInt())));
    }
    if (Value mask = op.getMask(); mask && isBool(elementOf(mask)))
      keep(stretch(mask, shapeOf(scores)));
    else if (mask)
      scores = b.make<AddOp>(scores,
                             stretch(b.convert(mask, real), shapeOf(scores)));
    return scores;
  }

  AttentionOp op;
  TensorBuilder b;
  /// The dimension of the channels, and of the scores' keys.
  int64_t last;
  FloatType real;
};

} // namespace

RP_INFER(AttentionOp) {
  ArrayRef<int64_t> query = shapeOf(op.getQuery()), key = shapeOf(op.getKey()),
                    value = shapeOf(op.getValue());
  RP_REQUIRE(check.atLeast("ranks", std::ssize(query), 2));
  for (Value operand : op.getOperands())
    RP_REQUIRE(check.length("dimensions in each operand", rankOf(operand),
                            std::ssize(query)));
  if (key.back() != query.back() || key.drop_back() != value.drop_back())
    return check.fail("has queries of ", listed(query), ", keys of ",
                      listed(key), " and values of ", listed(value),
                      ", but the first two must have the same channels, and "
                      "the last two the same heads and tokens");
  for (auto [heads, shared] : llvm::zip(query.drop_back(2), key))
    if (heads != shared && (shared == 0 || heads % shared != 0))
      return check.fail("cannot share ", shared, " key heads among ", heads,
                        " query heads");
  Dims scores = joined(query.drop_back(), key.end()[-2]);
  if (Value mask = op.getMask())
    for (auto [own, size] : llvm::zip(shapeOf(mask), scores))
      if (own != 1 && own != size)
        return check.fail("has a mask of ", listed(shapeOf(mask)),
                          " for scores of ", listed(scores));
  if (FloatAttr cap = op.getSoftCapAttr();
      cap && !(cap.getValueAsDouble() > 0 && cap.getValue().isFinite()))
    return check.fail("needs a positive soft_cap");
  return infers(results, joined(query.drop_back(), value.back()),
                elementOf(op.getValue()));
}

Value AttentionOp::decompose(OpBuilder &builder) {
  return AttentionSteps(*this, builder).build();
}

} // namespace rp
