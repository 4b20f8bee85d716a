// The batches that Python supplies to a study.

#ifndef RP_PYTHON_PYTHONBATCHES_H
#define RP_PYTHON_PYTHONBATCHES_H

#include "Session.h"

#include "mlir/AsmParser/AsmParser.h"
#include "rp/Study/StudySetup.h"

namespace rp::python {

/// The arrays' types, and views of their bytes.
inline std::pair<Signature, std::vector<Output>>
describe(ArrayRef<Array> arrays) {
  return {signatureOf(llvm::map_to_vector(
              arrays, [](const Array &array) -> Type { return array.type; })),
          outputsOf(arrays)};
}

/// `source` is a `_batches.BatchSource`.
class PythonBatches : public Batches {
public:
  PythonBatches(Session &session, Signals &signals, nb::handle source)
      : Batches(&session.context), session(session), signals(signals),
        source(source),
        known(nb::cast<std::optional<int64_t>>(source.attr("count"))) {
    if (auto own = nb::cast<std::optional<Given>>(source.attr("flags")))
      ownSettings = settingsOf(*own);
  }

  const Settings &settings() const {
    return ownSettings ? *ownSettings : session.settings;
  }
  /// This needs the GIL, and a current batch.
  CheckpointLayout checkpointLayout() const {
    auto [holders, unreadBytes] =
        nb::cast<std::pair<std::vector<int>, int64_t>>(
            source.attr("lowered").attr("checkpoint_layout")());
    return {holders, unreadBytes};
  }

  std::optional<int64_t> count() override { return known; }
  FailureOr<bool> seek(int64_t number) override {
    return ask<bool>("seek", number);
  }
  bool canHoldInputs() const override { return true; }
  LogicalResult holdInputs() override {
    isHolding = true;
    return signals.call([&] { source.attr("keep_batches")(); });
  }
  void releaseInputs() override {
    isHolding = false;
    earlier.clear();
  }
  void keepInputs() override {
    (void)signals.call([&] { llvm::append_range(kept, held); });
  }
  FailureOr<int64_t> shape() override { return ask<int64_t>("shape"); }

  OwningOpRef<ModuleOp> program() override {
    auto named = ask<std::pair<std::string, std::string>>("program");
    OwningOpRef<ModuleOp> module =
        succeeded(named)
            ? session.import(named->second, named->first, settings())
            : nullptr;
    if (module)
      advice = Session::adviceOn(*module, settings().entry);
    return module;
  }

  FailureOr<SmallVector<ArrayView>> inputs(FunctionType type) override {
    SmallVector<ArrayView> views;
    if (failed(signals.call([&] {
          if (isHolding)
            llvm::append_range(earlier, held);
          held = nb::cast<std::vector<Input>>(
              source.attr("inputs")(signatureOf(type.getInputs()), advice));
          views = orThrow(viewSpans(type.getInputs(), spansOf(held)));
        })))
      return failure();
    return views;
  }

  FailureOr<std::vector<NamedArray>> labels() override {
    using Entry =
        std::tuple<std::string, std::vector<int64_t>, std::string, Input>;
    std::vector<NamedArray> arrays;
    if (failed(signals.call([&] {
          for (auto &[name, shape, element, bytes] :
               nb::cast<std::vector<Entry>>(source.attr("labels")())) {
            Type type =
                RankedTensorType::get(shape, mlir::parseType(element, context));
            arrays.push_back(
                {name, orThrow(viewSpans(type, spansOf(bytes)))[0]});
            held.push_back(std::move(bytes));
          }
        })))
      return failure();
    return arrays;
  }

  FailureOr<std::string> metricDigest() override {
    return ask<std::string>("metric_digest");
  }

  FailureOr<Score> score(size_t function, ArrayRef<Array> outputs,
                         ArrayRef<Array> reference) override {
    Score found;
    if (failed(signals.call([&] {
          std::tie(found.sum, found.count) =
              nb::cast<std::pair<double, double>>(source.attr("score")(
                  function, describe(outputs), describe(reference)));
        })))
      return failure();
    return found;
  }

  /// The options of a model that has others than the study.
  std::optional<Settings> ownSettings;

private:
  template <typename Answer, typename... Arguments>
  FailureOr<Answer> ask(const char *method, Arguments... arguments) {
    Answer answer{};
    if (failed(signals.call([&] {
          answer = nb::cast<Answer>(source.attr(method)(arguments...));
        })))
      return failure();
    return answer;
  }

  Session &session;
  Signals &signals;
  nb::handle source;
  std::optional<int64_t> known;
  std::string advice;
  std::vector<Input> held, earlier, kept;
  bool isHolding = false;
};

} // namespace rp::python

#endif // RP_PYTHON_PYTHONBATCHES_H
