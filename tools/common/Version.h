// What the tools' --version prints.

#ifndef RP_TOOLS_COMMON_VERSION_H
#define RP_TOOLS_COMMON_VERSION_H

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"

namespace rp {

inline void setVersionPrinter() {
  llvm::cl::SetVersionPrinter([](llvm::raw_ostream &os) {
    os << "rp " RP_VERSION ", with LLVM " LLVM_VERSION_STRING "\n";
  });
}

} // namespace rp

#endif // RP_TOOLS_COMMON_VERSION_H
