#include "../common/Driver.h"

#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"

using namespace rp;

int main(int argc, char **argv) {
  PrecisionModelFlag model(llvm::cl::getGeneralCategory());
  auto importing = [&](auto import) {
    return [&model, import](const std::shared_ptr<llvm::SourceMgr> &source,
                            MLIRContext *context) {
      context->printOpOnDiagnostic(false);
      return OwningOpRef<Operation *>(import(*source, context, model));
    };
  };
  TranslateToMLIRRegistration fromStableHLO(
      "import-stablehlo", "StableHLO text to rp", importing(importStableHLO));
  TranslateToMLIRRegistration fromHLO("import-hlo", "XLA's HLO text to rp",
                                      importing(importHLO));
  TranslateRegistration toStableHLO(
      "export-stablehlo", "rp to StableHLO text",
      [&](const std::shared_ptr<llvm::SourceMgr> &source, raw_ostream &os,
          MLIRContext *context) {
        context->printOpOnDiagnostic(false);
        OwningOpRef<ModuleOp> module = importProgram(*source, context, model);
        return module ? exportStableHLO(*module, os) : failure();
      });
  return failed(mlirTranslateMain(
      argc, argv, "Translates between rp, StableHLO and HLO\n"));
}
