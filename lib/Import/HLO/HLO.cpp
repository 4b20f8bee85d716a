// Turns HLO's instructions into `rp` ops.

#include "../Common/Replicas.h"
#include "../Solvers/Expansion.h"
#include "HLOAttributes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/Samplers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp::hlo {
namespace {

constexpr int64_t maxInstructions = 2'000'000;

/// The arrays of a value, in order; a tuple is just its elements' arrays.
using Arrays = SmallVector<Value>;

struct Operand {
  const Shape *shape;
  Arrays arrays;
};

Arrays flatten(ArrayRef<Operand> operands) {
  Arrays arrays;
  for (const Operand &operand : operands)
    llvm::append_range(arrays, operand.arrays);
  return arrays;
}

/// The start of an op's name up to the outermost sampler in it, such as
/// `jit(f)/jit(_normal)`; empty if there is none.
StringRef samplerScopeOf(StringRef name) {
  for (StringRef rest = name.split("jit(").second; !rest.empty();
       rest = rest.split("jit(").second)
    if (auto [function, after] = rest.split(')'); isSamplerName(function))
      return name.drop_back(after.size());
  return {};
}

/// After XLA's optimizations, a sampler can be recognized only by its ops'
/// names. A user's function may have the same name, but it does not call
/// `_uniform`.
void markNamedSamplers(ModuleOp module) {
  SmallVector<std::pair<Operation *, StringRef>> scoped;
  DenseSet<StringRef> samplers;
  module.walk([&](Operation *op) {
    auto name = op->getLoc()->findInstanceOf<NameLoc>();
    if (StringRef scope = name ? samplerScopeOf(name.getName()) : "";
        !scope.empty()) {
      scoped.emplace_back(op, scope);
      if (name.getName().getValue().contains("jit(_uniform)"))
        samplers.insert(scope);
    }
  });
  for (auto [op, scope] : scoped)
    if (samplers.contains(scope) && takesMarks(op))
      setMark(op, mark::sampler);
}

/// The mnemonic of the `rp` op for an opcode.
std::string mnemonicFor(StringRef opcode) {
  for (auto [from, to] : {std::pair{"broadcast", "broadcast_in_dim"},
                          {"all-reduce-start", "all_reduce"},
                          {"dot", "dot_general"},
                          {"partition-id", "replica_id"},
                          {"opt-barrier", "optimization_barrier"},
                          {"topk", "top_k"}})
    if (opcode == from)
      return to;
  std::string mnemonic = opcode.str();
  llvm::replace(mnemonic, '-', '_');
  return mnemonic;
}

/// Builds the `rp` program, inlining each computation where it is used.
class Importer {
public:
  Importer(Cursor source, const Module &module)
      : source(source), module(module),
        b(source.location(), source.location().getContext()) {
    for (const Computation &computation : module.computations)
      computations[computation.name] = &computation;
  }

  void buildEntry(ModuleOp into) {
    const Computation &entry = module.computations[module.entry];
    b.setInsertionPointToEnd(into.getBody());
    b.setLoc(source.over(entry.name).location());
    auto function = func::FuncOp::create(b, "main", b.getFunctionType({}, {}));
    Arrays results = buildBody(function.getBody(), entry);
    func::ReturnOp::create(b, function.getLoc(), results);
    function.setFunctionType(b.getFunctionType(
        function.getBody().getArgumentTypes(), ValueRange(results).getTypes()));
  }

private:
  void fail(StringRef place, const Twine &message) {
    source.over(place).fail(message);
  }

  Location locationOf(const Instruction &instruction) {
    Location loc = source.over(instruction.name).location();
    if (!instruction.attributes.contains("metadata"))
      return loc;
    Fields metadata =
        parseBracedFields(required(source, instruction, "metadata"));
    auto field = [&](StringRef key) { return source.over(metadata[key]); };
    Location origin = b.getUnknownLoc();
    if (metadata.contains("source_file") && metadata.contains("source_line"))
      origin =
          FileLineColLoc::get(b.getContext(), field("source_file").string(),
                              field("source_line").integer(), 0);
    else if (metadata.contains("stack_frame_id"))
      if (LocationAttr frame =
              module.frames.lookup(field("stack_frame_id").integer()))
        origin = frame;
    if (metadata.contains("op_name"))
      origin = NameLoc::get(b.getStringAttr(field("op_name").string()), origin);
    return b.getFusedLoc({loc, origin});
  }

  const Computation *computationAt(Cursor place) {
    Cursor start = place;
    StringRef name = place.word();
    const Computation *found = computations.lookup(name);
    if (!found)
      start.fail("there is no computation '" + name + "'");
    return found;
  }
  const Computation *calledBy(const Instruction &instruction, StringRef key) {
    return computationAt(required(source, instruction, key));
  }

  SmallVector<const Instruction *>
  parametersOf(const Computation &computation) {
    SmallVector<const Instruction *> parameters(
        llvm::count_if(computation.instructions, [](const Instruction &i) {
          return i.opcode == "parameter";
        }));
    for (const Instruction &instruction : computation.instructions) {
      if (instruction.opcode != "parameter")
        continue;
      auto number =
          static_cast<size_t>(source.over(instruction.literal).integer());
      if (number >= parameters.size() ||
          std::exchange(parameters[number], &instruction)) {
        fail(instruction.literal,
             "parameters must be numbered 0, 1, ..., each once");
        return {};
      }
    }
    return parameters;
  }

  /// Builds `computation` on `arguments` at the insertion point, and returns
  /// its root's arrays.
  Arrays build(const Computation &computation, ValueRange arguments,
               StringRef caller) {
    if (llvm::is_contained(active, &computation))
      fail(caller, "the call of '" + computation.name +
                       "' is recursive, which rp does not support");
    built += std::ssize(computation.instructions);
    if (std::ssize(active) >= maxNesting || built > maxInstructions)
      fail(caller, "computations are nested more than " + Twine(maxNesting) +
                       " deep, or grow past " + Twine(maxInstructions) +
                       " instructions");
    llvm::StringMap<Operand> values;
    SmallVector<Type> wanted;
    SmallVector<const Instruction *> parameters = parametersOf(computation);
    for (const Instruction *parameter : parameters)
      llvm::append_range(wanted, parameter->shape.flatten());
    if (!llvm::equal(wanted, arguments.getTypes()))
      fail(caller, "the operands do not match the parameters of '" +
                       computation.name + "'");
    if (!source.ok())
      return {};
    for (const Instruction *parameter : parameters) {
      size_t count = parameter->shape.flatten().size();
      values[parameter->name] = {&parameter->shape,
                                 Arrays(arguments.take_front(count))};
      arguments = arguments.drop_front(count);
    }

    llvm::SaveAndRestore sampling(
        isSampling,
        isSampling || (!active.empty() && isSampler(computation.name, wanted)));
    active.push_back(&computation);
    for (const Instruction &instruction : computation.instructions) {
      if (instruction.opcode == "parameter") {
        refuseUnread(source, instruction);
        continue;
      }
      SmallVector<Operand> operands;
      for (const auto &[name, path] : instruction.operands) {
        if (!values.contains(name))
          fail(name, "'" + name + "' is not defined before this use");
        Operand &operand = operands.emplace_back(values.lookup(name));
        for (int64_t index : path)
          operand = tupleElement(operand, index, name);
      }
      if (!source.ok())
        break;
      Location loc = locationOf(instruction);
      b.setLoc(loc);
      b.setMarks(isSampling ? b.getDictionaryAttr(b.getNamedAttr(
                                  mark::sampler, b.getUnitAttr()))
                            : nullptr);
      Arrays arrays = convert(instruction, operands);
      refuseUnread(source, instruction);
      if (source.ok() && !llvm::equal(ValueRange(arrays).getTypes(),
                                      instruction.shape.flatten()))
        fail(instruction.name, "the shape of '" + instruction.name +
                                   "' is not what its operands give");
      if (!values
               .try_emplace(instruction.name,
                            Operand{&instruction.shape, arrays})
               .second)
        fail(instruction.name, "'" + instruction.name + "' is defined twice");
    }
    active.pop_back();
    return source.ok()
               ? values[computation.instructions[computation.root].name].arrays
               : Arrays();
  }

  /// Gives `region` a block that takes the computation's parameters.
  Arrays buildBody(Region &region, const Computation &computation) {
    Block *block = b.createBlock(&region);
    for (const Instruction *parameter : parametersOf(computation))
      for (Type type : parameter->shape.flatten())
        block->addArgument(type, locationOf(*parameter));
    return build(computation, block->getArguments(), computation.name);
  }

  /// With `captured`, the region takes no arguments and uses those values
  /// instead.
  void addRegion(OperationState &state, const Computation *computation,
                 const Operand *captured = nullptr) {
    Region *region = state.addRegion();
    if (!computation)
      return;
    OpBuilder::InsertionGuard guard(b);
    if (captured)
      b.createBlock(region);
    Arrays results =
        captured ? build(*computation, captured->arrays, computation->name)
                 : buildBody(*region, *computation);
    ReturnOp::create(b, state.location, results);
  }

  Arrays convert(const Instruction &instruction, ArrayRef<Operand> operands) {
    StringRef opcode = instruction.opcode;
    if (opcode == "tuple" || opcode == "after-all" ||
        opcode == "all-reduce-done" ||
        (opcode == "copy" && !instruction.shape.type))
      return flatten(operands);
    if (opcode == "get-tuple-element")
      return tupleElement(operands.size() == 1 ? operands[0] : Operand(),
                          required(source, instruction, "index").integer(),
                          opcode)
          .arrays;
    if (opcode == "call") {
      const Computation *callee = calledBy(instruction, "to_apply");
      return callee ? build(*callee, flatten(operands), opcode) : Arrays();
    }
    if (opcode == "constant" && instruction.shape.type) {
      DenseElementsAttr values = parseLiteral(source.over(instruction.literal),
                                              instruction.shape.type);
      return values ? Arrays{b.make<ConstantOp>(values)} : Arrays();
    }
    if (opcode == "bitcast")
      return convertBitcast(instruction, operands);
    if (opcode == "conditional")
      return convertConditional(instruction, operands);
    if (opcode == "custom-call")
      return convertCustomCall(instruction, flatten(operands));
    if (std::string name = "stablehlo." + mnemonicFor(opcode);
        isExpandedOp(name))
      return toExpand(instruction, flatten(operands), name);
    return convertPlain(instruction, flatten(operands));
  }

  Arrays toExpand(const Instruction &instruction, ValueRange arrays,
                  StringRef target) {
    auto op =
        CustomCallOp::create(b, instruction.shape.flatten(), arrays, target);
    op->setDiscardableAttrs(
        convertExpandedAttributes(source, instruction).getAttrs());
    return op.getResults();
  }

  static SmallVector<Type> elementsOf(ValueRange arrays) {
    return llvm::map_to_vector(arrays, elementOf);
  }

  Arrays convertPlain(const Instruction &instruction, ValueRange arrays) {
    std::string mnemonic = mnemonicFor(instruction.opcode);
    auto name =
        RegisteredOperationName::lookup("rp." + mnemonic, b.getContext());
    if (!name ||
        (foreignName(*name).empty() && mnemonic != "copy" &&
         mnemonic != "fusion") ||
        mnemonic == "return") {
      fail(instruction.opcode,
           "the instruction '" + instruction.opcode + "' is not supported");
      return {};
    }
    OperationState state(
        b.getLoc(), *name, arrays, instruction.shape.flatten(),
        convertAttributes(source, instruction, elementsOf(arrays)).getAttrs());
    if (mnemonic == "map" && !arrays.empty())
      state.addAttribute("dimensions", b.getDenseI64ArrayAttr(
                                           sequence(rankOf(arrays.front()))));
    for (StringRef key :
         {"condition", "body", "select", "scatter", "to_apply", "calls"})
      if (instruction.attributes.contains(key) && mnemonic != "top_k")
        addRegion(state, calledBy(instruction, key));
    return b.create(state)->getResults();
  }

  Operand tupleElement(const Operand &tuple, size_t index, StringRef place) {
    if (!tuple.shape || index >= tuple.shape->elements.size()) {
      fail(place, "the operand is not a tuple with an element " + Twine(index));
      return {};
    }
    ArrayRef<Shape> elements = tuple.shape->elements;
    ArrayRef<Value> arrays = tuple.arrays;
    for (const Shape &before : elements.take_front(index))
      arrays = arrays.drop_front(before.flatten().size());
    return {&elements[index],
            Arrays(arrays.take_front(elements[index].flatten().size()))};
  }

  /// An HLO bitcast keeps the elements' order in memory, which the two layouts
  /// determine.
  Arrays convertBitcast(const Instruction &instruction,
                        ArrayRef<Operand> operands) {
    RankedTensorType to = instruction.shape.type,
                     from = operands.size() == 1 ? operands[0].shape->type
                                                 : nullptr;
    if (!from || !to || from.getNumElements() != to.getNumElements()) {
      fail(instruction.opcode,
           "a bitcast takes one array, and keeps its number of elements");
      return {};
    }
    Value x = b.createOrFold<TransposeOp>(
        operands[0].arrays[0],
        Dims(llvm::reverse(operands[0].shape->minorToMajor)));
    Dims order(llvm::reverse(instruction.shape.minorToMajor)),
        inverse(order.size());
    for (int64_t position = 0; position < std::ssize(order); ++position)
      inverse[order[position]] = position;
    if (elementOf(x) != to.getElementType())
      x = b.bitcast(x, to.getElementType());
    return {b.createOrFold<TransposeOp>(
        b.reshape(x, pick(to.getShape(), order)), inverse)};
  }

  Arrays convertConditional(const Instruction &instruction,
                            ArrayRef<Operand> operands) {
    SmallVector<const Computation *> branches;
    if (instruction.attributes.contains("branch_computations")) {
      Cursor in = required(source, instruction, "branch_computations");
      in.list("{", "}", [&] {
        branches.push_back(computationAt(in));
        in.word();
      });
    } else {
      branches = {calledBy(instruction, "true_computation"),
                  calledBy(instruction, "false_computation")};
    }
    if (operands.size() != branches.size() + 1 || !operands[0].shape->type) {
      fail(instruction.opcode,
           "a conditional takes a selector, and an operand for each branch");
      return {};
    }
    Value selector = operands[0].arrays[0];
    OperationState state(b.getLoc(),
                         isBool(elementOf(selector))
                             ? IfOp::getOperationName()
                             : CaseOp::getOperationName(),
                         selector, instruction.shape.flatten());
    for (auto [branch, operand] : llvm::zip(branches, operands.drop_front()))
      addRegion(state, branch, &operand);
    return b.create(state)->getResults();
  }

  Arrays convertCustomCall(const Instruction &instruction,
                           const Arrays &arrays) {
    std::string target =
        required(source, instruction, "custom_call_target").string();
    SmallVector<Type> types = instruction.shape.flatten();
    if (isPlacementAnnotation(target))
      return arrays;
    if ((target == "__cublas$gemm" || target == "__cublas$lt$matmul") &&
        !types.empty() && (arrays.size() == 2 || arrays.size() == 3))
      return convertGemm(instruction, arrays, types);
    if (target == "TopK" && arrays.size() == 1 && types.size() == 2 &&
        cast<ShapedType>(types[0]).getRank() > 0) {
      checkTopKConfig(source, instruction);
      return TopKOp::create(b, types, arrays[0],
                            cast<ShapedType>(types[0]).getShape().back())
          .getResults();
    }
    if (isExpandedCall(target))
      return toExpand(instruction, arrays, target);
    if (!getCheckKind(target))
      fail(instruction.opcode, "custom call '" + target + "' is not supported");
    return CustomCallOp::create(b, types, arrays, target).getResults();
  }

  /// alpha * dot + beta * bias. A second result is cuBLAS's workspace.
  Arrays convertGemm(const Instruction &instruction, const Arrays &arrays,
                     ArrayRef<Type> types) {
    GemmConfig config =
        parseGemmConfig(source, instruction, elementsOf(arrays));
    if (!source.ok())
      return {};
    config.precision.set("dot_dimension_numbers", config.dimensions);
    Value result = b.make<DotGeneralOp>(types.take_front(),
                                        ValueRange(arrays).take_front(2),
                                        config.precision.getAttrs());
    if (!isComplex(elementOf(result)) && config.alpha.imag() != 0)
      fail(instruction.opcode, "a real gemm cannot have an imaginary alpha");
    result = b.scale(result, config.alpha);
    // As in BLAS, a bias that is scaled by zero is not read.
    if (arrays.size() == 3 && config.beta != 0)
      result = b.make<AddOp>(result, b.scale(arrays[2], config.beta));
    Arrays results{result};
    for (Type workspace : types.drop_front())
      results.push_back(
          b.convert(b.splat(cast<ShapedType>(workspace).clone(b.getI8Type()),
                            b.getI8IntegerAttr(0)),
                    cast<ShapedType>(workspace).getElementType()));
    return results;
  }

  Cursor source;
  const Module &module;
  TensorBuilder b;
  llvm::StringMap<const Computation *> computations;
  SmallVector<const Computation *> active;
  int64_t built = 0;
  bool isSampling = false;
};

} // namespace
} // namespace rp::hlo

mlir::OwningOpRef<mlir::ModuleOp> rp::importHLO(llvm::SourceMgr &manager,
                                                MLIRContext *context,
                                                PrecisionModel model) {
  context->loadDialect<RPDialect, func::FuncDialect>();
  FailureOr<StringRef> text = programText(manager, context);
  if (failed(text))
    return nullptr;
  hlo::Cursor::Source source{manager, context};
  hlo::Cursor cursor(source, *text);
  hlo::Module parsed = hlo::parseModule(cursor);
  if (!cursor.ok())
    return nullptr;
  OwningOpRef<ModuleOp> module = ModuleOp::create(cursor.location());
  hlo::Importer(cursor, parsed).buildEntry(*module);
  if (!cursor.ok())
    return nullptr;
  pinLocations(*module);
  module->walk(widenToRegion);
  if (failed(expandAlgorithms(*module)) || failed(verify(*module)) ||
      failed(numberDevices(*module, parsed.replicas, parsed.partitions)))
    return nullptr;
  hlo::markNamedSamplers(*module);
  WalkResult walked = module->walk([&](Operation *op) -> WalkResult {
    op->removeAttr(importedAttrName);
    if (isContraction(op))
      applyPrecisionModel(op, model);
    return honourAccuracy(op);
  });
  return walked.wasInterrupted() ? nullptr : std::move(module);
}
