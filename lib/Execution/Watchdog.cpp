// Ends a run that is interrupted or loops too long.

#include "Watchdog.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Marks.h"

using namespace mlir;

namespace rp {
namespace {

constexpr std::chrono::milliseconds pollPeriod(50);
/// Reading the clock takes longer than a small loop's body.
constexpr int64_t iterationsPerReading = 64;

MemRefType variableType(Builder &b) {
  return MemRefType::get({1}, b.getI8Type());
}

Value ask(ImplicitLocOpBuilder &b, Watchdog::Place place) {
  Value self =
      memref::GetGlobalOp::create(b, variableType(b), Watchdog::variableName);
  Value number = arith::ConstantOp::create(b, b.getI64IntegerAttr(place));
  auto call = func::CallOp::create(b, Watchdog::functionName, b.getI32Type(),
                                   ValueRange{self, number});
  return arith::TruncIOp::create(b, b.getI1Type(), call.getResult(0));
}

void watchLoop(scf::WhileOp loop) {
  WalkResult walked = loop.walk([](func::CallOp call) {
    return WalkResult(failure(call.getCallee() == collectiveFunctionName));
  });
  scf::ConditionOp end = loop.getConditionOp();
  ImplicitLocOpBuilder b(loop.getLoc(), end);
  Value proceeds = ask(b, walked.wasInterrupted() ? Watchdog::SharedLoop
                                                  : Watchdog::OwnLoop);
  end.getConditionMutable().assign(
      arith::AndIOp::create(b, end.getCondition(), proceeds));
}

} // namespace

void Watchdog::instrument(ModuleOp module) {
  module.walk([](scf::WhileOp loop) {
    if (!hasMark(loop, mark::bounded))
      watchLoop(loop);
  });

  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  memref::GlobalOp::create(b, variableName, StringAttr(), variableType(b),
                           Attribute(), /*constant=*/false, IntegerAttr());
  func::FuncOp::create(
      b, functionName,
      b.getFunctionType({variableType(b), b.getI64Type()}, b.getI32Type()))
      .setPrivate();
}

void Watchdog::start(function_ref<bool()> shouldStop,
                     const LoopCounts &loopLimits) {
  isInterrupted = shouldStop;
  caller = std::this_thread::get_id();
  nextPoll = Clock::now() + pollPeriod;
  interrupted = false;
  iterations = {};
  limits = loopLimits;
}

void Watchdog::poll() {
  if (!isInterrupted || interrupted || Clock::now() < nextPoll)
    return;
  interrupted = isInterrupted();
  nextPoll = Clock::now() + pollPeriod;
}

int32_t Watchdog::proceed(Watchdog *self, Place place) {
  if (++self->iterations[place] % iterationsPerReading == 0)
    self->poll();
  return !self->interrupted && self->iterations[place] <= self->limits[place];
}

void Watchdog::dispatch(Watchdog *self, TaskCaller call, void *task,
                        const int64_t *words, int64_t count) {
  self->runTasks(count, [&](int64_t number) { call(task, words, number); });
}

bool Watchdog::allowsTask() {
  if (std::this_thread::get_id() == caller)
    poll();
  return !interrupted;
}

void Watchdog::runTasks(int64_t count, function_ref<void(int64_t)> task) {
  rp::runTasks(count, [&](int64_t number) {
    if (allowsTask())
      task(number);
  });
}

RunOutcome Watchdog::outcome() const {
  return {iterations, interrupted,
          iterations[OwnLoop] > limits[OwnLoop] ||
              iterations[SharedLoop] > limits[SharedLoop]};
}

} // namespace rp
