// What stock mlir-opt looks for in --load-dialect-plugin and
// --load-pass-plugin.

#include "rp/Pipelines/Pipelines.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "rp", RP_VERSION,
      [](mlir::DialectRegistry *registry) { rp::registerDialects(*registry); }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "rp", RP_VERSION, rp::registerPasses};
}
