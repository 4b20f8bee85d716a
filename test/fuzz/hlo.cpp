// Any text is refused, or else imports and goes through the passes to kernels.

#include "Quiet.h"

#include "rp/Import/Import.h"
#include "rp/Pipelines/Pipelines.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  mlir::MLIRContext *context = quietContext();
  auto module = rp::importProgram({data, size}, "fuzzed.hlo", context,
                                  static_cast<rp::PrecisionModel>(size % 3));
  if (!module)
    return 0;
  mlir::PassManager passes(context);
  rp::addLoweringToVector(passes, {});
  (void)passes.run(*module);
  return 0;
}
