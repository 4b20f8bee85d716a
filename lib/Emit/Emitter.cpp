// A builder of scalar and vector code, with operators.

#include "rp/Emit/Emitter.h"

#include "rp/Runtime/CallingConvention.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace rp {
namespace {

template <typename Predicate, typename Op>
Num compareWith(Predicate predicate, Num lhs, Num rhs) {
  int64_t lanes = commonLanes({lhs, rhs});
  Value left = lhs.splat(lanes).value();
  return lhs.emitter().make<Op>(predicate, left, rhs.splat(lanes).value());
}

Num compareEither(arith::CmpIPredicate integer, arith::CmpFPredicate real,
                  Num lhs, Num rhs) {
  if (lhs.isFloat())
    return compareWith<arith::CmpFPredicate, arith::CmpFOp>(real, lhs, rhs);
  return compare(integer, lhs, rhs);
}

SmallVector<Value> valuesOf(ArrayRef<Num> nums) {
  return llvm::map_to_vector(nums, [](Num num) { return num.value(); });
}

Nums wrapAll(Emitter &emitter, ValueRange values) {
  return llvm::map_to_vector<4>(values,
                                [&](Value v) { return emitter.wrap(v); });
}

} // namespace

bool needsMathLibrary(Operation *op) {
  return isa<math::AcosOp, math::AcoshOp, math::AsinOp, math::AsinhOp,
             math::AtanOp, math::Atan2Op, math::AtanhOp, math::CbrtOp,
             math::CosOp, math::CoshOp, math::ErfOp, math::ErfcOp, math::ExpOp,
             math::Exp2Op, math::ExpM1Op, math::LogOp, math::Log2Op,
             math::Log1pOp, math::PowFOp, math::SinOp, math::SinhOp,
             math::TanOp, math::TanhOp>(op);
}

void eraseUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (op.getNumResults() > 0 && isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        eraseUnused(inner);
  }
}

Type withLanesOf(Type element, Num shape) {
  return shape.isVector() ? VectorType::get(shape.lanes(), element) : element;
}

int64_t commonLanes(ArrayRef<Num> operands) {
  int64_t lanes = 1;
  for (Num operand : operands)
    lanes = std::max(lanes, operand.lanes());
  return lanes;
}

Type Num::elementType() const { return getElementTypeOrSelf(ssa); }

int64_t Num::lanes() const {
  auto type = dyn_cast<VectorType>(ssa.getType());
  return type ? type.getNumElements() : 1;
}

std::optional<int64_t> Num::constant() const {
  APInt known;
  if (matchPattern(ssa, m_ConstantInt(&known)))
    return known.getSExtValue();
  return std::nullopt;
}

Num Num::like(int64_t value) const {
  return isFloat() ? like(static_cast<double>(value))
                   : owner->integer(value, width());
}

Num Num::like(double value) const {
  return owner->constant(owner->getFloatAttr(elementType(), value));
}

Num Num::splat(int64_t count) const {
  if (isVector() || count == 1)
    return *this;
  auto type = VectorType::get(count, elementType());
  Attribute known;
  if (matchPattern(ssa, m_Constant(&known)))
    return owner->constant(DenseElementsAttr::get(type, known));
  return owner->make<vector::BroadcastOp>(type, ssa);
}

Num Num::lane(int64_t position) const {
  return isVector() ? owner->make<vector::ExtractOp>(ssa, position) : *this;
}

Num Num::shuffle(ArrayRef<int64_t> positions) const {
  if (positions.size() == 1 || !isVector())
    return lane(positions.front());
  return owner->make<vector::ShuffleOp>(ssa, ssa, positions);
}

Num Num::slice(int64_t first, int64_t count) const {
  if (count == lanes())
    return *this;
  return shuffle(llvm::to_vector(llvm::seq(first, first + count)));
}

Num Num::bits() const {
  return cast<arith::BitcastOp>(owner->getIntegerType(width()));
}

Num Num::asFloat() const {
  return cast<arith::BitcastOp>(width() == 64 ? owner->getF64Type()
                                              : owner->getF32Type());
}

Num Num::asLanesOf(unsigned bits) const {
  auto type =
      VectorType::get(lanes() * width() / bits, owner->getIntegerType(bits));
  Value all = isVector() ? ssa
                         : vector::BroadcastOp::create(
                               *owner, VectorType::get(1, elementType()), ssa);
  Num result = owner->make<vector::BitCastOp>(type, all);
  return type.getNumElements() == 1 ? result.lane(0) : result;
}

Num Num::resize(unsigned bits, bool isSigned) const {
  if (bits == width())
    return *this;
  Type type = owner->getIntegerType(bits);
  if (bits < width())
    return cast<arith::TruncIOp>(type);
  return isSigned ? cast<arith::ExtSIOp>(type) : cast<arith::ExtUIOp>(type);
}

Num Num::operator-() const {
  return isFloat() ? apply<arith::NegFOp>(*this) : 0 - *this;
}

#define RP_ARITHMETIC(op, IntegerOp, FloatOp)                                  \
  Num Num::operator op(Num rhs) const {                                        \
    return isFloat() ? apply<arith::FloatOp>(*this, rhs)                       \
                     : apply<arith::IntegerOp>(*this, rhs);                    \
  }
#define RP_BITWISE(op, IntegerOp)                                              \
  Num Num::operator op(Num rhs) const {                                        \
    return apply<arith::IntegerOp>(*this, rhs);                                \
  }
#define RP_COMPARISON(op, integer, real)                                       \
  Num Num::operator op(Num rhs) const {                                        \
    return compareEither(arith::CmpIPredicate::integer,                        \
                         arith::CmpFPredicate::real, *this, rhs);              \
  }
RP_ARITHMETIC(+, AddIOp, AddFOp)
RP_ARITHMETIC(-, SubIOp, SubFOp)
RP_ARITHMETIC(*, MulIOp, MulFOp)
RP_ARITHMETIC(/, DivUIOp, DivFOp)
RP_ARITHMETIC(%, RemUIOp, RemFOp)
RP_BITWISE(&, AndIOp)
RP_BITWISE(|, OrIOp)
RP_BITWISE(^, XOrIOp)
RP_BITWISE(<<, ShLIOp)
RP_BITWISE(>>, ShRUIOp)
RP_COMPARISON(<, slt, OLT)
RP_COMPARISON(<=, sle, OLE)
RP_COMPARISON(>, sgt, OGT)
RP_COMPARISON(>=, sge, OGE)
RP_COMPARISON(==, eq, OEQ)
RP_COMPARISON(!=, ne, UNE)

Num compare(arith::CmpIPredicate predicate, Num lhs, Num rhs) {
  return compareWith<arith::CmpIPredicate, arith::CmpIOp>(predicate, lhs, rhs);
}

Num select(Num condition, Num then, Num otherwise) {
  if (std::optional<int64_t> known = condition.constant())
    return *known ? then : otherwise;
  if (then.value() == otherwise.value())
    return then;
  int64_t lanes = commonLanes({condition, then, otherwise});
  Value first = then.splat(lanes).value();
  return condition.emitter().make<arith::SelectOp>(
      condition.value(), first, otherwise.splat(lanes).value());
}

Num min(Num lhs, Num rhs) {
  return lhs.isFloat() ? select(lhs < rhs, lhs, rhs)
                       : apply<arith::MinSIOp>(lhs, rhs);
}

Num max(Num lhs, Num rhs) {
  return lhs.isFloat() ? select(lhs > rhs, lhs, rhs)
                       : apply<arith::MaxSIOp>(lhs, rhs);
}

Num anyOf(Num conditions) {
  Emitter &b = conditions.emitter();
  return conditions.isVector()
             ? b.wrap(vector::ReductionOp::create(b, vector::CombiningKind::OR,
                                                  conditions.value()))
             : conditions;
}

Num except(Num usual, Num isRare, function_ref<Num()> rare) {
  return usual.emitter().choose(
      anyOf(isRare), [&] { return select(isRare, rare(), usual); },
      [&] { return usual; });
}

Num isNan(Num x) {
  return compareWith<arith::CmpFPredicate, arith::CmpFOp>(
      arith::CmpFPredicate::UNO, x, x);
}

Num toFloat(Num x, unsigned width) {
  if (x.width() == width)
    return x;
  return width == 64 ? x.cast<arith::ExtFOp>(x.emitter().getF64Type())
                     : x.cast<arith::TruncFOp>(x.emitter().getF32Type());
}

Emitter::Emitter(Location loc, Block &block)
    : ImplicitLocOpBuilder(loc, loc.getContext()), pool(block) {
  setInsertionPointToEnd(&block);
}

Num Emitter::constant(TypedAttr value) {
  Value &pooled = constants[value];
  if (!pooled) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&pool);
    pooled = arith::ConstantOp::create(*this, value);
  }
  return wrap(pooled);
}

Num Emitter::integer(int64_t value, unsigned width) {
  return constant(getIntegerAttr(getIntegerType(width),
                                 APInt(64, value).sextOrTrunc(width)));
}

std::pair<Value, Value> Emitter::placeOfSize(size_t position) {
  Value table = memref::GetGlobalOp::create(
      *this, MemRefType::get({std::ssize(standIns)}, getI64Type()), sizesName);
  return {table, arith::ConstantIndexOp::create(
                     *this, static_cast<int64_t>(position))};
}

Num Emitter::loadSize(size_t position) {
  auto [table, index] = placeOfSize(position);
  return wrap(memref::LoadOp::create(*this, table, index));
}

void Emitter::storeSize(size_t position, Num value) {
  auto [table, index] = placeOfSize(position);
  memref::StoreOp::create(*this, value.value(), table, index);
}

Num Emitter::size(int64_t number) {
  SmallVector<size_t> factors;
  int64_t rest = number;
  for (auto [position, standIn] : llvm::enumerate(standIns))
    for (; standIn && rest && rest % standIn == 0; rest /= standIn)
      factors.push_back(position);
  if (factors.empty())
    return integer(number);
  Value &pooled = sizes[number];
  if (!pooled) {
    // Pooled constants may come later in the block, so none is used here.
    InsertionGuard guard(*this);
    setInsertionPointToStart(&pool);
    pooled = arith::ConstantOp::create(*this, getI64IntegerAttr(rest));
    for (size_t position : factors)
      pooled = arith::MulIOp::create(*this, pooled, loadSize(position).value());
  }
  return wrap(pooled);
}

Num Emitter::integers(ArrayRef<int64_t> values, unsigned width) {
  if (values.size() == 1)
    return integer(values.front(), width);
  return constant(DenseElementsAttr::get(
      VectorType::get(std::ssize(values), getIntegerType(width)),
      llvm::map_to_vector(values, [&](int64_t value) {
        return APInt(64, value).sextOrTrunc(width);
      })));
}

Num Emitter::iota(int64_t lanes, unsigned width) {
  return integers(llvm::to_vector(llvm::seq(lanes)), width);
}

Num Emitter::concatenate(ArrayRef<Num> parts) {
  if (parts.size() == 1)
    return parts.front();
  if (llvm::none_of(parts, [](Num part) { return part.isVector(); }))
    return make<vector::FromElementsOp>(
        VectorType::get(std::ssize(parts), parts.front().elementType()),
        valuesOf(parts));

  // A shuffle of two vectors of one length is a single LLVM instruction.
  size_t half = (parts.size() + 1) / 2;
  Num halves[] = {concatenate(parts.take_front(half)),
                  concatenate(parts.drop_front(half))};
  int64_t longer = commonLanes(halves);
  SmallVector<int64_t> positions;
  for (auto [i, part] : llvm::enumerate(halves)) {
    int64_t lanes = part.lanes(), start = static_cast<int64_t>(i) * longer;
    llvm::append_range(positions, llvm::seq(start, start + lanes));
    auto widened = llvm::to_vector(llvm::seq(lanes));
    widened.resize(longer, 0);
    if (lanes != longer)
      part = part.shuffle(widened).splat(longer);
  }
  return make<vector::ShuffleOp>(halves[0].value(), halves[1].value(),
                                 positions);
}

/// Folds a vector comparison of floats, which arith folds only for scalars.
static Attribute foldVectorComparison(Operation *op,
                                      ArrayRef<Attribute> known) {
  auto comparison = dyn_cast<arith::CmpFOp>(op);
  if (!comparison ||
      !llvm::all_of(known, llvm::IsaAndPresentPred<DenseElementsAttr>))
    return {};
  SmallVector<bool> results;
  for (auto [lhs, rhs] :
       llvm::zip(cast<DenseElementsAttr>(known[0]).getValues<APFloat>(),
                 cast<DenseElementsAttr>(known[1]).getValues<APFloat>()))
    results.push_back(
        arith::applyCmpPredicate(comparison.getPredicate(), lhs, rhs));
  return DenseElementsAttr::get(cast<ShapedType>(comparison.getType()),
                                results);
}

Num Emitter::fold(Operation *op) {
  // Folding would use the compiler's math library, whose bits may differ.
  if (needsMathLibrary(op))
    return wrap(op->getResult(0));
  SmallVector<Attribute, 3> known(op->getNumOperands());
  for (auto [operand, attribute] : llvm::zip(op->getOperands(), known))
    matchPattern(operand, m_Constant(&attribute));
  SmallVector<OpFoldResult, 1> folded;
  bool mayFold = isa<arith::BitcastOp>(op) ||
                 llvm::any_of(known, [](Attribute a) { return bool(a); });
  if (Attribute compared = foldVectorComparison(op, known))
    folded.push_back(compared);
  else if (!mayFold || failed(op->fold(known, folded)) || folded.empty())
    return wrap(op->getResult(0));

  Num result;
  if (auto value = dyn_cast<Value>(folded.front()))
    result = wrap(value);
  else if (auto typed = dyn_cast<TypedAttr>(cast<Attribute>(folded.front())))
    result = constant(typed);
  else
    return wrap(op->getResult(0));
  op->erase();
  return result;
}

Nums Emitter::branch(Num condition, function_ref<Nums()> then,
                     function_ref<Nums()> otherwise) {
  if (std::optional<int64_t> known = condition.constant())
    return *known ? then() : otherwise();

  // The result types are known only after both branches are built, so build
  // them in a temporary op first.
  auto draft = scf::IfOp::create(*this, TypeRange(), condition.value(),
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  Block *blocks[] = {draft.thenBlock(), draft.elseBlock()};
  setInsertionPointToEnd(blocks[0]);
  Nums sides[2] = {then(), {}};
  setInsertionPointToEnd(blocks[1]);
  sides[1] = otherwise();
  for (int side : {0, 1}) {
    setInsertionPointToEnd(blocks[side]);
    for (auto [mine, other] : llvm::zip_equal(sides[side], sides[1 - side]))
      mine = mine.splat(other.lanes());
    scf::YieldOp::create(*this, valuesOf(sides[side]));
  }
  setInsertionPointAfter(draft);
  auto op = scf::IfOp::create(*this, draft.thenYield().getOperandTypes(),
                              condition.value(), /*addThenBlock=*/false,
                              /*addElseBlock=*/false);
  op.getThenRegion().takeBody(draft.getThenRegion());
  op.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return wrapAll(*this, op.getResults());
}

Num Emitter::choose(Num condition, function_ref<Num()> then,
                    function_ref<Num()> otherwise) {
  return branch(
      condition, [&] { return Nums{then()}; },
      [&] { return Nums{otherwise()}; })[0];
}

void Emitter::when(Num condition, function_ref<void()> then) {
  branch(
      condition,
      [&] {
        then();
        return Nums();
      },
      [] { return Nums(); });
}

Nums Emitter::loop(Num begin, Num end, ArrayRef<Num> state,
                   function_ref<Nums(Num, ArrayRef<Num>)> body) {
  auto run = [&](Num counter, ArrayRef<Num> current) {
    Nums next = body(counter, current);
    for (auto [value, initial] : llvm::zip_equal(next, state))
      value = value.splat(initial.lanes());
    return next;
  };
  std::optional<int64_t> first = begin.constant(), last = end.constant();
  if (first && last && *last - *first <= 1)
    return *last > *first ? run(begin, state) : Nums(state);

  auto op = scf::ForOp::create(*this, begin.value(), end.value(),
                               integer(1).value(), valuesOf(state),
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  Nums next =
      run(wrap(op.getInductionVar()), wrapAll(*this, op.getRegionIterArgs()));
  scf::YieldOp::create(*this, valuesOf(next));
  return wrapAll(*this, op.getResults());
}

void Emitter::loop(Num begin, Num end, function_ref<void(Num)> body) {
  loop(begin, end, {}, [&](Num counter, ArrayRef<Num>) {
    body(counter);
    return Nums();
  });
}

} // namespace rp
