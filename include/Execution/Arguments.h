// Describes a function's parameters, and converts arrays to their types.

#ifndef RP_EXECUTION_ARGUMENTS_H
#define RP_EXECUTION_ARGUMENTS_H

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "rp/Arrays/ArgumentReader.h"

namespace rp {

SmallVector<Parameter> parametersOf(Region &body);

/// A hint to append to an error about a function's arguments, if JAX has turned
/// constants into arguments; else the empty string.
std::string adviseOnHoistedConstants(FunctionOpInterface function);

/// Converts an array's elements by compiling and running an `rp.convert`.
/// Floats round to nearest even, and integers must keep their values.
llvm::Expected<Array> convertArray(const Array &source,
                                   RankedTensorType wanted);

} // namespace rp

#endif // RP_EXECUTION_ARGUMENTS_H
