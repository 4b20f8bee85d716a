// A program that is cut before each group of layers.

#include "CutProgram.h"

#include "../Core/Data/PaddingFlow.h"
#include "rp/Sites/Sites.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Inputs.h"
#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

constexpr StringLiteral inputFormatAttrName = "fit.input_format",
                        inputSideAttrName = "fit.input_side";

/// Whether each stage that reads the op's result had better compute it.
bool isRecomputed(Operation *op) {
  return isView(op) || isSource(op) || isa<ConstantOp>(op) ||
         (isa<ConvertOp>(op) && isWeightArgument(originOf(op->getOperand(0))));
}

} // namespace

CutProgram::CutProgram(OwningOpRef<ModuleOp> given,
                       std::vector<LinearLayer> layers, const Padding &padding)
    : module(std::move(given)),
      function(*module->getOps<func::FuncOp>().begin()),
      calls(std::move(layers)), groups(groupLayers(calls)) {
  for (const LinearLayer &call : calls)
    if (call.inputFormat) {
      Operation *dot = call.product.dot;
      dot->setAttr(inputFormatAttrName,
                   FormatAttr::get(dot->getContext(), *call.inputFormat));
      dot->setAttr(inputSideAttrName,
                   Builder(dot).getIndexAttr(1 - call.product.weightSide));
    }
  markPadding(padding);
  cut();
}

void CutProgram::markPadding(const Padding &padding) {
  PaddingFlow flow;
  flow.addAll(function, padding);
  for (const LayerGroup &group : groups) {
    Value flags = flow.of(group.input);
    if (flags) {
      TensorBuilder b(group.layers.front().product.dot);
      int64_t columns = group.layers.front().columns;
      flags =
          b.reduce(OrOp::getOperationName(),
                   b.reshape(flags, {countOf(flags) / columns, columns}),
                   b.splat(scalarOf(b.getI1Type()), b.getBoolAttr(false)), 1);
    }
    paddings.push_back(flags);
  }
}

void CutProgram::cut() {
  DenseMap<Operation *, size_t> homes;
  size_t passed = 0;
  for (Operation &op : function.front()) {
    passed += passed < groups.size() &&
              &op == groups[passed].layers.front().product.dot;
    homes[&op] = passed;
  }
  stages.resize(groups.size());
  // Later stages go first, since they say what the earlier ones must give.
  for (size_t number : llvm::reverse(llvm::seq(stages.size()))) {
    Stage &stage = stages[number];
    SetVector<Operation *> members;
    auto need = [&](Value value) {
      Operation *op = value.getDefiningOp();
      if (op && (isRecomputed(op) || homes[op] == number)) {
        members.insert(op);
        return true;
      }
      lastStages.try_emplace(value, number);
      if (op)
        stages[homes[op]].results.insert(value);
      return false;
    };
    for (Value result : stage.results)
      need(result);
    for (Value shown : {groups[number].input, paddings[number]})
      if (shown && need(shown))
        stage.results.insert(shown);
    // NOLINTNEXTLINE(modernize-loop-convert): the loop adds to it.
    for (size_t i = 0; i < members.size(); ++i)
      for (Value input : inputsOf(members[i]))
        need(input);
    stage.ops.assign(members.begin(), members.end());
    llvm::sort(stage.ops, std::mem_fn(&Operation::isBeforeInBlock));
    for (Operation *op : stage.ops)
      for (Value input : inputsOf(op))
        if (!members.contains(input.getDefiningOp()))
          stage.inputs.insert(input);
    // Equal layers must have equal stages.
    auto results = stage.results.takeVector();
    llvm::sort(results, [](Value x, Value y) {
      auto a = cast<OpResult>(x), b = cast<OpResult>(y);
      return a.getOwner() == b.getOwner()
                 ? a.getResultNumber() < b.getResultNumber()
                 : a.getOwner()->isBeforeInBlock(b.getOwner());
    });
    stage.results.insert_range(results);
  }
}

OwningOpRef<ModuleOp> CutProgram::programOf(size_t stage,
                                            bool roundsInputs) const {
  OwningOpRef<ModuleOp> program = stages[stage].asProgram(function);
  program->walk([&](DotGeneralOp dot) {
    auto format =
        cast_if_present<FormatAttr>(dot->removeAttr(inputFormatAttrName));
    auto side =
        cast_if_present<IntegerAttr>(dot->removeAttr(inputSideAttrName));
    if (format && roundsInputs) {
      OpOperand &input = dot->getOpOperand(side.getInt());
      input.set(TensorBuilder(dot).round(input.get(), format.getValue()));
    }
  });
  dropOrigins(*program);
  return program;
}

} // namespace rp
