// Reads a module's table of collectives for the runtime.

#ifndef RP_LIB_EXECUTION_COLLECTIVETABLE_H
#define RP_LIB_EXECUTION_COLLECTIVETABLE_H

#include "rp/Runtime/Distributed/Collectives.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// Reports an error if the groups in `table` do not fit `world`.
LogicalResult checkCollectives(ArrayAttr table, const World &world);

/// Sets up the collectives of a table that has passed `checkCollectives`.
/// `lookUp` finds a compiled function by its name.
llvm::Expected<std::unique_ptr<Collectives>>
linkCollectives(ArrayAttr table, World &world,
                function_ref<llvm::Expected<Combiner>(StringRef)> lookUp);

} // namespace rp

#endif // RP_LIB_EXECUTION_COLLECTIVETABLE_H
