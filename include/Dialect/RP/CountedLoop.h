// Builds an `rp.while` that runs a known number of times.

#ifndef RP_DIALECT_RP_COUNTEDLOOP_H
#define RP_DIALECT_RP_COUNTEDLOOP_H

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Sizes.h"

namespace rp {

/// `count` is a size, which may be symbolic. `step` takes an i64 counter from 0
/// and the state, and returns the next state. If `step` returns no values, the
/// loop is erased and no values are returned.
inline SmallVector<Value>
buildCountedLoop(TensorBuilder &b, int64_t count, ValueRange first,
                 function_ref<SmallVector<Value>(Value, ValueRange)> step) {
  Value zero = b.splat(scalarOf(b.getI64Type()), b.getI64IntegerAttr(0));
  SmallVector<Value> state{zero};
  llvm::append_range(state, first);
  SmallVector<Type> types(ValueRange(state).getTypes());
  SmallVector<Location> places(state.size(), b.getLoc());
  auto loop = WhileOp::create(b, types, state);
  setMark(loop, mark::bounded);
  OpBuilder::InsertionGuard guard(b);
  Block *cond = b.createBlock(&loop.getCond(), {}, types, places);
  ReturnOp::create(
      b, b.compare(Direction::LT, cond->getArgument(0), buildSize(b, count)));
  Block *body = b.createBlock(&loop.getBody(), {}, types, places);
  Value number = body->getArgument(0);
  SmallVector<Value> next = step(number, body->getArguments().drop_front());
  if (next.empty()) {
    loop.erase();
    return {};
  }
  next.insert(next.begin(), b.make<AddOp>(number, b.integer(zero, 1)));
  ReturnOp::create(b, next);
  return loop.getResults().drop_front();
}

} // namespace rp

#endif // RP_DIALECT_RP_COUNTEDLOOP_H
