// From what a run showed of each op, to causes in words.

#ifndef RP_LIB_STUDY_EXPLAIN_DIAGNOSIS_H
#define RP_LIB_STUDY_EXPLAIN_DIAGNOSIS_H

#include "../Core/Metrics/Statistics.h"
#include "ComparisonProgram.h"

#include <map>

namespace rp {

class Diagnosis {
public:
  Diagnosis(const Outline &outline, const RecipePlan &plan,
            const Twin::Setting &setting);

  /// Has the twin show the value, if anything can go wrong there.
  void watch(Twin &twin, Value value);

  /// After that run: the findings, and each layer's op that adds most error.
  std::vector<Finding> findings() const;
  llvm::StringMap<OpPlace> worstOps() const;

  /// If anything was not finite, builds a twin for a closer look, and has `run`
  /// run it.
  LogicalResult findCauses(Explanation &explanation,
                           function_ref<LogicalResult(Twin &)> run) const;

  /// What a value, or an operand for that use, is rounded to; or null.
  const Format *formatOf(Value value) const;
  const Format *formatOf(OpOperand &use) const;

private:
  struct Seen {
    Distance distance;
    Mishaps mishaps;
    int64_t runs = 0;
    ValuePair firstElement;
  };
  /// An element that is not finite, at the op's run of this number.
  struct Event {
    Value value;
    int64_t run, position;
    ValuePair result;
  };
  /// What went into an op, or came out before any rounding.
  struct Glimpse {
    ValuePair element;
    Mishaps whole;
  };
  /// By the operand's number.
  using Glimpses = std::map<unsigned, Glimpse>;

  const Seen *seenAt(Value value) const;
  double vanishedShare(Value value) const;
  /// Whether its zeros are what is left of a difference, and would have fitted.
  bool hasCancelled(Value value) const;
  std::string zeroCause(StringRef what, Value operand,
                        const Glimpse &zero) const;
  std::string causeOf(const Event &event, const Glimpses &glimpses,
                      std::optional<double> &largest) const;

  const Outline &outline;
  const RecipePlan &plan;
  const Twin::Setting &setting;
  DenseMap<Value, const Format *> valueFormats;
  DenseMap<OpOperand *, const Format *> useFormats;
  llvm::MapVector<Value, std::unique_ptr<Seen>> seen;
  /// The first of each kind, in the order in which they came.
  llvm::MapVector<int, Event> events;
};

/// Six digits, which show 65504 and 0.999 as they are.
std::string valueText(double value);

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_DIAGNOSIS_H
