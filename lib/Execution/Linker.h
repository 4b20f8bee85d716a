// Links generated code into this process.

#ifndef RP_LIB_EXECUTION_LINKER_H
#define RP_LIB_EXECUTION_LINKER_H

#include "CodeGen.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

namespace rp {

/// The objects may use `symbols`, SLEEF and the C library.
llvm::Expected<std::unique_ptr<llvm::orc::LLJIT>>
linkIntoProcess(Objects objects, const Symbols &symbols);

} // namespace rp

#endif // RP_LIB_EXECUTION_LINKER_H
