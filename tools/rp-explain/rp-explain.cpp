// rp-explain: finds the layer and the op at which a rounded program goes wrong.

#include "../common/Driver.h"
#include "../common/ReportFlags.h"

#include "rp/Arrays/Files.h"
#include "rp/Reports/Reports.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace rp;
namespace cl = llvm::cl;

namespace {

class Explainer : public Driver {
public:
  Explainer()
      : Driver(OptionInfo::Round | OptionInfo::Run | OptionInfo::Data) {}

  LogicalResult run() {
    if (listsSites)
      return printSites();
    if (world->size > 1)
      return fail()
             << "rp-explain runs as one process, and cannot use several ranks";
    if (reference.empty() && !referenceInputs.empty())
      return fail() << "--reference-input needs --reference";
    std::vector<std::string> files = filesFor({reports.json, reports.html});
    if (failed(checkWritable(files)) || failed(report(checkDistinct(files))))
      return failure();
    std::string title = llvm::sys::path::filename(file).str();
    Loaded subject, other;
    if (failed(load(subject)))
      return failure();
    if (!reference.empty()) {
      file = reference.getValue();
      // Without --reference-input, the reference gets the same inputs,
      // converted to its own types.
      if (referenceInputs.empty())
        castInputs = true;
      else
        inputs.clear();
      for (const std::string &path : referenceInputs)
        inputs.push_back(path);
      if (failed(load(other)))
        return failure();
    }
    FailureOr<Explanation> found = explain(
        {*subject.module, subject.views},
        other.module
            ? std::optional(ProgramAndInputs{*other.module, other.views})
            : std::nullopt,
        settings);
    if (failed(found))
      return failure();
    if (!reports.usesStandardOutput())
      printText(llvm::outs(), *found);
    return failure(
        failed(write(reports.json,
                     [&](raw_ostream &os) { printJson(os, *found, title); })) ||
        failed(write(reports.html,
                     [&](raw_ostream &os) { printHtml(os, *found, title); })));
  }

private:
  struct Loaded {
    OwningOpRef<ModuleOp> module;
    SmallVector<Array> arrays;
    SmallVector<ArrayView> views;
  };

  LogicalResult load(Loaded &loaded) {
    if (failed(readProgram()))
      return failure();
    loaded.module = importProgram();
    if (!loaded.module)
      return failure();
    FailureOr<SmallVector<Array>> arrays = readInputs();
    loaded.arrays = arrays.value_or(SmallVector<Array>());
    loaded.views = viewsOf(loaded.arrays);
    return arrays;
  }

  cl::opt<std::string> reference{
      "reference",
      cl::desc("The program to compare with; by default the same program, "
               "unrounded and in f32"),
      cl::value_desc("program"), cl::cat(category)};
  cl::list<std::string> referenceInputs{
      "reference-input",
      cl::desc(
          "The reference program's arguments; by default those of --input"),
      cl::value_desc("file"), cl::cat(category)};
  ReportFlags reports{category};
};

} // namespace

extern "C" int rpExplainMain(int argc, char **argv) {
  Explainer explainer;
  return failed(
             explainer.parseCommandLine(argc, argv,
                                        "Finds the layer and the op at which a "
                                        "rounded program goes wrong\n")) ||
         failed(explainer.onEveryRank([&] { return explainer.run(); }));
}
