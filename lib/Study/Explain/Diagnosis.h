// Observes each op during a run, and explains in words what went wrong.

#ifndef RP_LIB_STUDY_EXPLAIN_DIAGNOSIS_H
#define RP_LIB_STUDY_EXPLAIN_DIAGNOSIS_H

#include "../Core/Metrics/Statistics.h"
#include "ComparisonProgram.h"
#include "OverflowTracker.h"

#include <map>

namespace rp {

class Diagnosis {
public:
  Diagnosis(const LayerStructure &structure, const RecipePlan &plan,
            const ComparisonProgram::Context &context);

  /// Makes `comparison` observe `value`, unless no error can arise there.
  void watch(ComparisonProgram &comparison, Value value);

  /// After the run, these return the findings, and the op that adds the most
  /// error in each layer.
  std::vector<Finding> findings() const;
  llvm::StringMap<OpPlace> worstOps() const;
  std::optional<HiddenDamage> hiddenDamage() const;

  /// If a value was not finite, builds a second comparison program that
  /// observes the operands of the op at fault, and calls `run` on it.
  LogicalResult
  findCauses(Explanation &explanation,
             function_ref<LogicalResult(ComparisonProgram &)> run) const;

  /// These return the format that a value or an operand is rounded to, or null.
  const Format *formatOf(Value value) const;
  const Format *formatOf(OpOperand &use) const;

private:
  struct Observation {
    Distance distance;
    ElementStatistics elements;
    int64_t runs = 0;
    ValuePair firstElement;
  };
  /// An element that is not finite. `run` counts the earlier executions of its
  /// op.
  struct Event {
    Value value;
    int64_t run, position;
    ValuePair result;
  };
  /// One element of an op's operand or unrounded result, and the statistics of
  /// the whole array.
  struct OperandSample {
    ValuePair element;
    ElementStatistics whole;
  };
  /// Keyed by the operand's number.
  using OperandSamples = std::map<unsigned, OperandSample>;

  const Observation *observationOf(Value value) const;
  double vanishedShare(Value value) const;
  /// Whether the value's zeros come from cancellation: the true values would
  /// have fitted the format.
  bool hasCancelled(Value value) const;
  /// Whether the op chooses its zeros, as a ReLU does, where the reference has
  /// another op.
  bool hasOtherFunction(Value value) const;
  std::string zeroCause(StringRef what, Value operand,
                        const OperandSample &zero) const;
  std::string causeOf(const Event &event, const OperandSamples &samples,
                      std::optional<double> &largest) const;

  const LayerStructure &structure;
  const RecipePlan &plan;
  const ComparisonProgram::Context &context;
  DenseMap<Value, const Format *> valueFormats;
  DenseMap<OpOperand *, const Format *> useFormats;
  /// The values within a framework's op that lead to codes and scales. Only the
  /// decoded value can be compared with an unrounded one.
  DenseSet<Value> encodingSteps;
  llvm::MapVector<Value, std::unique_ptr<Observation>> observed;
  /// The first event of each `ElementStatistics::Kind`, in the order in which
  /// they occurred.
  llvm::MapVector<int, Event> events;
  OverflowTracker overflows;
};

/// Prints six significant digits, which show 65504 and 0.999 exactly.
std::string valueText(double value);

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_DIAGNOSIS_H
