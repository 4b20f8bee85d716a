// A context that drops its diagnostics.

#ifndef RP_TEST_FUZZ_QUIET_H
#define RP_TEST_FUZZ_QUIET_H

#include "mlir/IR/Diagnostics.h"

/// A context that prints no diagnostic. It keeps all that it has interned, so
/// it is replaced now and then.
inline mlir::MLIRContext *quietContext() {
  constexpr int usesOfOne = 2000;
  static std::unique_ptr<mlir::MLIRContext> context;
  static int uses = 0;
  if (uses++ % usesOfOne == 0) {
    context = std::make_unique<mlir::MLIRContext>(
        mlir::MLIRContext::Threading::DISABLED);
    context->printOpOnDiagnostic(false);
    context->getDiagEngine().registerHandler([](mlir::Diagnostic &) {});
  }
  return context.get();
}

#endif // RP_TEST_FUZZ_QUIET_H
