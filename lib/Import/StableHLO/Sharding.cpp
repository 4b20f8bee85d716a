// Parses Shardy's ops, and expands manual sharding into collectives.

#include "Sharding.h"

#include "../Common/Replicas.h"
#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {
namespace {

using Delimiter = OpAsmParser::Delimiter;

// The attributes in which the parser records an op's fields.
constexpr StringLiteral meshAttrName = "rp.mesh", axesAttrName = "rp.axes",
                        axisSizesAttrName = "rp.axis_sizes",
                        devicesAttrName = "rp.devices",
                        shardingsAttrName = "rp.shardings";

/// Skips from a `<` to its `>`.
ParseResult skipAngles(OpAsmParser &p) {
  if (p.parseLess())
    return failure();
  std::string word;
  StringAttr symbol;
  APInt number;
  for (int depth = 1; depth > 0;) {
    if (succeeded(p.parseOptionalLess()))
      ++depth;
    else if (succeeded(p.parseOptionalGreater()))
      --depth;
    else if (p.parseOptionalKeywordOrString(&word) &&
             p.parseOptionalSymbolName(symbol) && p.parseOptionalComma() &&
             p.parseOptionalEqual() && p.parseOptionalColon() &&
             p.parseOptionalQuestion() && p.parseOptionalLSquare() &&
             p.parseOptionalRSquare() && p.parseOptionalLBrace() &&
             p.parseOptionalRBrace() && p.parseOptionalLParen() &&
             p.parseOptionalRParen() &&
             !p.parseOptionalInteger(number).has_value())
      return p.parseGreater();
  }
  return success();
}

ParseResult parseShardingConstraint(OpAsmParser &parser,
                                    OperationState &state) {
  OpAsmParser::UnresolvedOperand operand;
  Type &type = state.types.emplace_back();
  return failure(parser.parseOperand(operand) || skipAngles(parser) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonType(type) ||
                 parser.resolveOperand(operand, type, state.operands));
}

/// `@mesh = <["a"=2, "b"=4], device_ids=[...]>`
ParseResult parseMesh(OpAsmParser &p, OperationState &state) {
  StringAttr name;
  SmallVector<Attribute> axes;
  Dims sizes, devices;
  auto parseAxis = [&] {
    return failure(
        p.parseAttribute(axes.emplace_back(), NoneType::get(p.getContext())) ||
        p.parseEqual() || p.parseInteger(sizes.emplace_back()));
  };
  if (p.parseSymbolName(name) || p.parseEqual() || p.parseLess() ||
      p.parseCommaSeparatedList(Delimiter::OptionalSquare, parseAxis))
    return failure();
  (void)p.parseOptionalComma();
  if (succeeded(p.parseOptionalKeyword("device_ids")) &&
      (p.parseEqual() || p.parseCommaSeparatedList(Delimiter::Square, [&] {
        return p.parseInteger(devices.emplace_back());
      })))
    return failure();
  Builder &b = p.getBuilder();
  state.addAttributes({{meshAttrName, name},
                       {axesAttrName, b.getArrayAttr(axes)},
                       {axisSizesAttrName, b.getDenseI64ArrayAttr(sizes)},
                       {devicesAttrName, b.getDenseI64ArrayAttr(devices)}});
  return failure(p.parseGreater() || p.parseOptionalAttrDict(state.attributes));
}

/// Appends a delimited list, as one array, to `into`.
ParseResult
parseList(OpAsmParser &p, Delimiter delimiter, SmallVectorImpl<Attribute> &into,
          function_ref<ParseResult(SmallVectorImpl<Attribute> &)> parseEntry) {
  SmallVector<Attribute> entries;
  ParseResult result =
      p.parseCommaSeparatedList(delimiter, [&] { return parseEntry(entries); });
  into.push_back(p.getBuilder().getArrayAttr(entries));
  return result;
}

/// `{"a", "b"}`
ParseResult parseAxes(OpAsmParser &p, SmallVectorImpl<Attribute> &into) {
  return parseList(p, Delimiter::Braces, into,
                   [&](SmallVectorImpl<Attribute> &axes) {
                     std::string name;
                     if (succeeded(p.parseOptionalString(&name)))
                       axes.push_back(p.getBuilder().getStringAttr(name));
                     return name.empty() ? p.parseQuestion() : success();
                   });
}

/// `(%x) in_shardings=[<@mesh, [{"a"}, {}]>] out_shardings=[...]
/// manual_axes={"a"}
/// (%shard: type) {...} : type`
ParseResult parseManualComputation(OpAsmParser &p, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  StringAttr mesh = p.getBuilder().getStringAttr("");
  SmallVector<Attribute> shardings, ignored, manual;
  auto parseSharding = [&] {
    return failure(p.parseLess() || p.parseSymbolName(mesh) || p.parseComma() ||
                   parseList(p, Delimiter::Square, shardings,
                             [&](SmallVectorImpl<Attribute> &dims) {
                               return parseAxes(p, dims);
                             }) ||
                   (succeeded(p.parseOptionalComma()) &&
                    (p.parseKeyword("replicated") || p.parseEqual() ||
                     parseAxes(p, ignored))) ||
                   p.parseGreater());
  };
  auto parseShardings = [&](StringRef keyword) {
    return p.parseKeyword(keyword) || p.parseEqual() ||
           p.parseCommaSeparatedList(Delimiter::Square, parseSharding);
  };
  SmallVector<OpAsmParser::Argument> arguments;
  FunctionType type;
  if (p.parseOperandList(operands, Delimiter::Paren) ||
      parseShardings("in_shardings") || parseShardings("out_shardings") ||
      p.parseKeyword("manual_axes") || p.parseEqual() || parseAxes(p, manual) ||
      p.parseArgumentList(arguments, Delimiter::Paren, /*allowType=*/true) ||
      p.parseRegion(*state.addRegion(), arguments) ||
      p.parseOptionalAttrDict(state.attributes) || p.parseColonType(type))
    return failure();
  state.addAttributes(
      {{meshAttrName, mesh},
       {axesAttrName, manual.front()},
       {shardingsAttrName, p.getBuilder().getArrayAttr(shardings)}});
  state.addTypes(type.getResults());
  return p.resolveOperands(operands, type.getInputs(), p.getNameLoc(),
                           state.operands);
}

ParseResult parseReturn(OpAsmParser &p, OperationState &state) {
  state.name = OperationName(ReturnOp::getOperationName(), p.getContext());
  return ReturnOp::parse(p, state);
}

/// The attribute of this name, or an empty array.
template <typename Array>
Array arrayAt(Operation *op, StringRef name) {
  auto array = op->getAttrOfType<Array>(name);
  return array ? array : Array::get(op->getContext(), {});
}

std::string nameOf(Attribute axis) {
  auto name = dyn_cast<StringAttr>(axis);
  return name ? name.str() : "";
}

FailureOr<Mesh> meshOf(Operation *computation) {
  for (Operation &op : computation->getParentOfType<ModuleOp>().getOps()) {
    if (op.getName().getStringRef() != "sdy.mesh" ||
        op.getAttr(meshAttrName) != computation->getAttr(meshAttrName))
      continue;
    Mesh mesh{
        llvm::map_to_vector(arrayAt<ArrayAttr>(&op, axesAttrName), nameOf),
        Dims(arrayAt<DenseI64ArrayAttr>(&op, axisSizesAttrName).asArrayRef()),
        Dims(arrayAt<DenseI64ArrayAttr>(&op, devicesAttrName).asArrayRef())};
    if (failed(mesh.verify(op.getLoc())))
      return failure();
    return mesh;
  }
  return LogicalResult(computation->emitOpError("names no mesh of the module"));
}

class ManualComputation {
public:
  ManualComputation(Operation *op, Mesh mesh)
      : op(op), mesh(std::move(mesh)), b(op) {}

  LogicalResult run() {
    auto manual =
        llvm::map_to_vector(arrayAt<ArrayAttr>(op, axesAttrName), nameOf);
    for (auto [name, size] : llvm::zip(mesh.names, mesh.sizes))
      if (size > 1 && !llvm::is_contained(manual, name))
        return op->emitOpError("leaves the axis '")
               << name << "' to XLA, which is not supported";
    ArrayRef<Attribute> shardings =
        arrayAt<ArrayAttr>(op, shardingsAttrName).getValue();
    Block *body = op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock()
                      ? &op->getRegion(0).front()
                      : nullptr;
    if (!body || body->empty() || !isa<ReturnOp>(body->back()) ||
        body->getNumArguments() != op->getNumOperands() ||
        body->back().getNumOperands() != op->getNumResults() ||
        shardings.size() != op->getNumOperands() + op->getNumResults())
      return op->emitOpError(
          "needs a sharding and a shard for each operand and result");

    for (auto [whole, shard] :
         llvm::zip(op->getOperands(), body->getArguments())) {
      FailureOr<Axes> axes = axesOf(shardings.consume_front(), whole, shard);
      if (failed(axes))
        return failure();
      shard.replaceAllUsesWith(cut(whole, *axes, shapeOf(shard)));
    }
    for (Operation &inner :
         llvm::make_early_inc_range(body->without_terminator()))
      inner.moveBefore(op);
    for (auto [whole, shard] :
         llvm::zip(op->getResults(), body->back().getOperands())) {
      FailureOr<Axes> axes = axesOf(shardings.consume_front(), whole, shard);
      if (failed(axes))
        return failure();
      whole.replaceAllUsesWith(gather(shard, *axes));
    }
    op->erase();
    return success();
  }

private:
  /// The mesh's axes that divide each dimension.
  using Axes = SmallVector<Dims>;

  FailureOr<Axes> axesOf(Attribute sharding, Value whole, Value shard) {
    auto dims = dyn_cast<ArrayAttr>(sharding);
    auto type = dyn_cast<RankedTensorType>(shard.getType());
    auto refuse = [&]() -> LogicalResult {
      return op->emitOpError("has a sharding that does not produce the shard ")
             << shard.getType() << " of " << whole.getType();
    };
    if (!dims || !type || std::ssize(dims) != type.getRank() ||
        !llvm::all_of(dims, llvm::IsaPred<ArrayAttr>))
      return refuse();
    Axes axes;
    Dims shape(type.getShape());
    llvm::SmallDenseSet<int64_t> used;
    for (auto [names, size] : llvm::zip(dims.getAsRange<ArrayAttr>(), shape)) {
      axes.emplace_back();
      for (Attribute name : names) {
        int64_t axis =
            llvm::find(mesh.names, nameOf(name)) - mesh.names.begin();
        if (axis == std::ssize(mesh.names) || !used.insert(axis).second)
          return refuse();
        size *= mesh.sizes[axis];
        axes.back().push_back(axis);
      }
    }
    if (type.clone(shape) != whole.getType())
      return refuse();
    return axes;
  }

  Value cut(Value whole, const Axes &axes, ArrayRef<int64_t> shape) {
    if (shape == shapeOf(whole))
      return whole;
    Value id = b.make<ReplicaIdOp>();
    SmallVector<Value> starts;
    for (auto [along, size] : llvm::zip(axes, shape)) {
      Dims byDevice(product(mesh.sizes));
      for (const Dims &group : mesh.groupsAlong(along))
        for (int64_t place = 0; place < std::ssize(group); ++place)
          byDevice[group[place]] = place * size;
      Value table = b.make<ConstantOp>(b.getI64TensorAttr(byDevice));
      starts.push_back(
          b.reshape(b.make<DynamicSliceOp>(table, id, Dims{1}), {}));
    }
    return b.make<DynamicSliceOp>(whole, starts, shape);
  }

  Value gather(Value shard, const Axes &axes) {
    for (auto [dim, along] : llvm::enumerate(axes)) {
      Dims shape(shapeOf(shard));
      shape[dim] *= product(pick(mesh.sizes, along));
      if (ArrayRef(shape) != shapeOf(shard))
        shard = b.make<AllGatherOp>(
            typeOf(shard).clone(shape), shard, dim,
            encodeGroups(b.getContext(), mesh.groupsAlong(along)),
            ChannelHandleAttr::get(b.getContext(), 1, 1),
            /*use_global_device_ids=*/true);
    }
    return shard;
  }

  Operation *op;
  Mesh mesh;
  TensorBuilder b;
};

} // namespace

ParseResult parseShardingOp(OpAsmParser &parser, OperationState &state) {
  StringRef name = state.name.stripDialect();
  if (name == "mesh")
    return parseMesh(parser, state);
  if (name == "sharding_constraint" || name == "reshard")
    return parseShardingConstraint(parser, state);
  if (name == "manual_computation")
    return parseManualComputation(parser, state);
  if (name == "return")
    return parseReturn(parser, state);
  return parser.emitError(parser.getNameLoc(), "is not supported");
}

int64_t countDevices(Operation *mesh) {
  return static_cast<int64_t>(std::min<uint64_t>(
      extentOf(arrayAt<DenseI64ArrayAttr>(mesh, axisSizesAttrName)),
      maxReplicas));
}

LogicalResult expandManualComputation(Operation *op) {
  FailureOr<Mesh> mesh = meshOf(op);
  return failed(mesh) ? failure()
                      : ManualComputation(op, std::move(*mesh)).run();
}

} // namespace rp
