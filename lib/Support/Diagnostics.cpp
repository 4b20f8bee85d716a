// Converts errors to diagnostics, and diagnostics to text.

#include "rp/Support/Diagnostics.h"

#include "llvm/Support/FormatVariadic.h"

namespace rp {

std::string describe(const mlir::Diagnostic &diagnostic) {
  auto place =
      diagnostic.getLocation()->findInstanceOf<mlir::FileLineColRange>();
  if (!place)
    return diagnostic.str();
  return llvm::formatv("{0}:{1}:{2}: {3}", place.getFilename().getValue(),
                       place.getStartLine(), place.getStartColumn(),
                       diagnostic.str());
}

} // namespace rp
