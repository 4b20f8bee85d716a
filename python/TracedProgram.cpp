// Turns the ops that the PyTorch front end has emitted into finished programs.

#include "Session.h"

#include "mlir/Parser/Parser.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;
using namespace nanobind::literals;

namespace rp::python {
namespace {

/// An op without a location gets its place in the text from the parser. Nobody
/// sees that text, so such a location would mislead.
void dropTextPositions(ModuleOp module) {
  Location unknown = UnknownLoc::get(module.getContext());
  module.walk([&](Operation *op) {
    if (isa<FileLineColRange>(op->getLoc()))
      op->setLoc(unknown);
    for (Region &region : op->getRegions())
      for (BlockArgument argument : region.getArguments())
        if (isa<FileLineColRange>(argument.getLoc()))
          argument.setLoc(unknown);
  });
}

func::FuncOp functionOf(ModuleOp module) {
  return *module.getOps<func::FuncOp>().begin();
}

/// A function with every op that was traced and every result that might be
/// wanted, followed by the layers that it calls. It is parsed but not imported,
/// so no precision model has been applied yet and no solver expanded. The
/// importer verifies it later.
class TracedProgram : Session {
public:
  /// A backward pass is given the `weightedOps` of its forward pass.
  TracedProgram(const std::string &text,
                const std::optional<WeightedOps> &forward)
      : Session({}) {
    withoutGil([&] {
      module = parseSourceString<ModuleOp>(
          text, ParserConfig(&context, /*verifyAfterParse=*/false), "<trace>");
      require(success(static_cast<bool>(module)));
      dropTextPositions(*module);
      func::FuncOp function = functionOf(*module);
      weighted = forward ? *forward : findWeightedOps(function);
      markBackwardContractions(function, weighted);
      module->walk(markInside);
    });
  }

  const WeightedOps &weightedOps() const { return weighted; }

  /// For each result, whether it depends on weights and constants alone.
  std::vector<bool> fixedResults() const {
    func::FuncOp function = functionOf(*module);
    DenseSet<Value> varying = findVaryingValues(function);
    std::vector<bool> areFixed;
    for (Value result : function.front().back().getOperands())
      areFixed.push_back(!varying.contains(result));
    return areFixed;
  }

  /// The text of the program that gives just these results, and the numbers of
  /// the arguments that it takes. With `isFlat`, it calls no layers.
  std::pair<std::string, std::vector<unsigned>>
  extract(const std::vector<unsigned> &results, bool withChecks,
          const std::vector<unsigned> &keptArguments, bool isFlat) {
    std::string text;
    SmallVector<unsigned> arguments;
    withoutGil([&] {
      OwningOpRef<ModuleOp> copy = module->clone();
      func::FuncOp function = functionOf(*copy);
      BitVector unwanted(function.getNumResults(), true);
      for (unsigned number : results)
        unwanted.reset(number);
      function.front().back().eraseOperands(unwanted);
      require(function.eraseResults(unwanted));
      if (!withChecks)
        dropRequirements(*copy);
      arguments = valueOf(removeUnused(function, keptArguments));
      if (isFlat)
        inlineLayers(*copy);
      eraseUncalledLayers(*copy);
      llvm::raw_string_ostream os(text);
      copy->print(os, OpPrintingFlags().enableDebugInfo().assumeVerified());
    });
    return {std::move(text), std::vector(arguments.begin(), arguments.end())};
  }

private:
  OwningOpRef<ModuleOp> module;
  WeightedOps weighted;
};

} // namespace

void defineTracedProgram(nb::module_ &m) {
  nb::class_<TracedProgram>(m, "TracedProgram")
      .def(nb::init<const std::string &, const std::optional<WeightedOps> &>(),
           "text"_a, "forward"_a.none())
      .def_prop_ro("weighted_ops", &TracedProgram::weightedOps)
      .def_prop_ro("fixed_results", &TracedProgram::fixedResults)
      .def("extract", &TracedProgram::extract, "results"_a, "with_checks"_a,
           "kept_arguments"_a, "is_flat"_a);
}

} // namespace rp::python
