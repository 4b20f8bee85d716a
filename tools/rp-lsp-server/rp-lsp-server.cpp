// rp-lsp-server: MLIR's language server, with the `rp` and `lrp` dialects.

#include "../common/Version.h"

#include "rp/Pipelines/Pipelines.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

extern "C" int rpLspServerMain(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  rp::registerDialects(registry);
  rp::setVersionPrinter();
  return mlir::failed(mlir::MlirLspServerMain(argc, argv, registry));
}
