// Short hashes, by which a resumed study recognizes its program and its data.

#include "Digest.h"

#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {

std::string digestOfProgram(ModuleOp original) {
  constexpr int64_t mostPrinted = 16;
  OwningOpRef<ModuleOp> copy = original.clone();
  ModuleOp module = *copy;
  dropOrigins(module);
  std::string text;
  llvm::raw_string_ostream os(text);
  module.print(os, OpPrintingFlags().assumeVerified().elideLargeElementsAttrs(
                       mostPrinted));
  module.walk([&](ConstantOp op) {
    if (auto values = dyn_cast<DenseElementsAttr>(op.getValueAttr()))
      os << digestOf(
          StringRef(values.getRawData().data(), values.getRawData().size()));
  });
  return digestOf(text);
}

std::string joinDigests(const std::string &digest, StringRef more) {
  return more.empty() ? digest : digest + ":" + digestOf(more);
}

} // namespace rp
