// Runs a program with a few sites rounded, starting from the reference's values
// just before the first of them.

#include "StagedProgram.h"

#include "SwitchableRoundings.h"

#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {
namespace {

/// More stages would save too many values, and smaller ones would not be worth
/// compiling.
constexpr int64_t mostStages = 16, switchesPerStage = 8;

} // namespace

std::unique_ptr<StagedProgram>
StagedProgram::create(ModuleOp module, ArrayRef<Recipe> recipes,
                      const ProgramOptions &options) {
  OwningOpRef<ModuleOp> program = module.clone();
  FailureOr<llvm::StringMap<size_t>> switches =
      addSwitches(*program, recipes, options);
  if (failed(switches))
    return nullptr;
  auto stages = std::make_unique<StagedProgram>(
      std::move(program), options.entry, switches->size());
  stages->switches = std::move(*switches);
  return stages;
}

StagedProgram::StagedProgram(OwningOpRef<ModuleOp> switched, StringRef entry,
                             size_t switchCount)
    : program(std::move(switched)),
      function(program->lookupSymbol<func::FuncOp>(entry)) {
  for (Stage &part : cutIntoStages(
           function.front(),
           std::min(static_cast<int64_t>(switchCount) / switchesPerStage,
                    mostStages))) {
    SwitchedStage &stage = stages.emplace_back(SwitchedStage{std::move(part)});
    for (Operation *op : stage.ops)
      op->walk([&](Operation *inner) {
        if (std::optional<size_t> number = switchOf(inner))
          stage.switches.insert(*number);
      });
  }
}

void StagedProgram::releaseValues() {
  referenceValues.clear();
  candidateValues.clear();
  savedStages = 0;
}

std::vector<char>
StagedProgram::settingsFor(const Candidate::Subset &candidate) const {
  std::vector<char> settings(switches.size());
  for (StringRef id : candidate.ids)
    if (auto found = switches.find(id); found != switches.end())
      settings[found->second] = static_cast<char>(candidate.recipe + 1);
  return settings;
}

FailureOr<RunOutcome> StagedProgram::run(std::vector<char> settings,
                                         ArrayRef<ArrayView> inputs,
                                         ArrayRef<Array> outputs,
                                         Compiler compile, Caller call) {
  BitVector isSwitched(stages.size());
  for (auto [number, stage] : llvm::enumerate(stages))
    isSwitched[number] = llvm::any_of(
        stage.switches, [&](size_t each) { return settings[each] != 0; });
  size_t first = isSwitched.any() ? isSwitched.find_first() : stages.size() - 1;

  // The values that this candidate has recomputed. All others equal the
  // reference's.
  DenseSet<Value> changed;
  FailureOr<RunOutcome> outcome = RunOutcome{};
  for (size_t number = std::min(first, savedStages); number < stages.size();
       ++number) {
    SwitchedStage &stage = stages[number];
    bool isLast = &stage == &stages.back();
    TiledProgram &executable =
        isSwitched[number] ? stage.switched : stage.plain;
    if (!executable) {
      OwningOpRef<ModuleOp> own = stage.asProgram(function);
      if (!isSwitched[number])
        removeSwitches(*own);
      executable = compile(*own, isLast);
    }
    if (!executable)
      return failure();
    SmallVector<ArrayView> arguments;
    for (Value input : stage.inputs) {
      auto argument = dyn_cast<BlockArgument>(input);
      if (!argument)
        arguments.push_back((changed.contains(input) ? candidateValues
                                                     : referenceValues)[input]);
      else if (argument.getArgNumber() < inputs.size())
        arguments.push_back(inputs[argument.getArgNumber()]);
      else
        arguments.push_back({tensorLike(input.getType()), settings.data()});
    }
    SmallVector<Array> results;
    for (Value result : stage.results) {
      Array &room =
          (number < first ? referenceValues : candidateValues)[result];
      if (!room.data &&
          failed(report(
              result.getContext(),
              executable.body->allocateOnDevice(tensorLike(result.getType()))
                  .moveInto(room))))
        return failure();
      results.push_back(room);
      if (number >= first)
        changed.insert(result);
    }
    outcome = call(executable, arguments, isLast ? outputs : results);
    if (failed(outcome) || outcome->gaveUp || outcome->wasInterrupted)
      break;
    savedStages += number < first;
  }
  return outcome;
}

} // namespace rp
