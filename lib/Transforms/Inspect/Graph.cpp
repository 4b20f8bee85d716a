// --rp-graph: writes a program as a Graphviz graph.

#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
#define GEN_PASS_DEF_GRAPHPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// A quoted label with a line for each entry. Graphviz interprets backslashes
/// and HTML entities even within quotes.
std::string label(ArrayRef<std::string> lines) {
  std::string quoted;
  for (StringRef line : lines) {
    if (line.empty())
      continue;
    quoted += quoted.empty() ? "" : "\\n";
    for (char c : line)
      quoted += c == '"' || c == '\\' ? std::string{'\\', c}
                : c == '&' ? "&amp;"
                           : std::string{c >= 0 && c < ' ' ? ' ' : c};
  }
  return "label=\"" + quoted + "\"";
}

std::string nameAt(Location loc) {
  auto name = loc->findInstanceOf<NameLoc>();
  return name ? name.getName().str() : "";
}

std::string precisionOf(Operation *op) {
  SmallVector<std::string> parts;
  if (auto algorithm = op->getAttrOfType<DotAlgorithmAttr>(algorithmAttrName))
    parts.push_back(formatv(
        "{0} x {1} in {2}, {3} products", algorithm.getLhsPrecisionType(),
        algorithm.getRhsPrecisionType(), algorithm.getAccumulationType(),
        algorithm.getNumPrimitiveOperations()));
  else if (auto tags = op->getAttrOfType<ArrayAttr>(precisionAttrName))
    for (Precision tag : tags.getAsValueRange<PrecisionAttr, Precision>())
      parts.push_back(stringifyPrecision(tag).str());
  if (PlanAttr plan = getPlan(op)) {
    parts.push_back(stringifyEnum(plan.getMethod()).str());
    for (auto [format, pieces] : {std::pair{plan.getLhs(), plan.getLhsPieces()},
                                  {plan.getRhs(), plan.getRhsPieces()}})
      if (format)
        parts.push_back(formatv("{0} x {1}", pieces, format.getSpelling()));
  }
  if (FormatAttr format = getAccumulator(op))
    parts.push_back("sums in " + format.getSpelling().str());
  if (TensorCoreAttr core = getTensorCore(op))
    parts.push_back("sums as " + core.getSpelling().str());
  return llvm::join(parts, ", ");
}

class GraphWriter {
public:
  explicit GraphWriter(raw_ostream &os) : os(os) {}

  void write(ModuleOp module) {
    os << "digraph rp {\nnode [shape=box, style=\"rounded,filled\", "
          "fillcolor=white, fontname=Helvetica];\n";
    for (auto function : module.getOps<func::FuncOp>())
      writeCluster(function.getBody(), "@" + function.getName().str(),
                   "color=gray");
    // An edge within a cluster would pull both its ends into the cluster.
    for (auto [from, to] : edges)
      os << formatv("n{0} -> n{1};\n", from, to);
    os << "}\n";
  }

private:
  int writeNode(ArrayRef<std::string> lines, StringRef look = "") {
    os << formatv("n{0} [{1}{2}];\n", count, label(lines), look);
    return count++;
  }

  /// A fusion's arguments and results get no nodes; edges go straight through.
  void writeCluster(Region &region, const std::string &title, StringRef look) {
    os << formatv("subgraph cluster_{0} {{\n{1}; {2};\n", count++, label(title),
                  look);
    for (BlockArgument argument : region.getArguments())
      if (!nodes.contains(argument))
        nodes[argument] = writeNode(
            {formatv("argument {0}", argument.getArgNumber()),
             nameAt(argument.getLoc()), formatv("{0}", argument.getType())},
            ", fillcolor=lightyellow");
    for (Operation &op : region.getOps())
      writeOp(&op);
    os << "}\n";
  }

  void writeOp(Operation *op) {
    if (auto fusion = dyn_cast<FusionOp>(op)) {
      for (auto [argument, operand] :
           llvm::zip(fusion.getBody().getArguments(), op->getOperands()))
        nodes.insert({argument, nodes.lookup(operand)});
      writeCluster(fusion.getBody(), "fusion",
                   "style=filled; color=gray; fillcolor=gray95");
      for (auto [result, returned] :
           llvm::zip(op->getResults(), returnedBy(fusion.getBody())))
        nodes.insert({result, nodes.lookup(returned)});
      return;
    }
    if (isa<ReturnOp>(op) && isa<FusionOp>(op->getParentOp()))
      return;

    std::string name = op->getName().stripDialect().str(),
                detail = precisionOf(op);
    StringRef look =
        isContraction(op) || isa<GemmBiasOp>(op) ? ", fillcolor=lightblue" : "";
    if (auto rounding = dyn_cast<RoundingOpInterface>(op)) {
      std::optional<Format> format = rounding.getStaticFormat();
      detail = format ? format->str() : "run-time format";
      look = ", fillcolor=darkred, fontcolor=white";
    }
    Operation *combiner =
        op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock()
            ? getSoleCombiner(op->getRegion(0))
            : nullptr;
    if (combiner)
      detail = combiner->getName().stripDialect();
    int node = writeNode({name, detail, nameAt(op->getLoc()),
                          op->getNumResults() == 1
                              ? formatv("{0}", op->getResult(0).getType()).str()
                              : ""},
                         look);
    for (Value operand : op->getOperands())
      edges.emplace_back(nodes.lookup(operand), node);
    for (Value result : op->getResults())
      nodes[result] = node;
    if (!combiner)
      for (Region &region : op->getRegions()) {
        writeCluster(region,
                     formatv("{0} region {1}", name, region.getRegionNumber()),
                     "style=dashed");
        edges.emplace_back(count - 1, node);
      }
  }

  raw_ostream &os;
  int count = 0;
  DenseMap<Value, int> nodes;
  SmallVector<std::pair<int, int>> edges;
};

struct GraphPass : impl::GraphPassBase<GraphPass> {
  using GraphPassBase::GraphPassBase;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    auto write = [&](raw_ostream &os) {
      GraphWriter(os).write(getOperation());
      return llvm::Error::success();
    };
    if (failed(report(&getContext(), output.empty()
                                         ? write(llvm::errs())
                                         : llvm::writeToOutput(output, write))))
      signalPassFailure();
  }
};

} // namespace
} // namespace rp
