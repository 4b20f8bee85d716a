// Parses Shardy's ops, and expands manual sharding into collectives.

#ifndef RP_LIB_IMPORT_STABLEHLO_SHARDING_H
#define RP_LIB_IMPORT_STABLEHLO_SHARDING_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"

// JAX writes `shard_map` and `pmap` with the ops of Shardy's `sdy` dialect.
namespace rp {

/// Parses an op of `sdy` as an unregistered one.
mlir::ParseResult parseShardingOp(mlir::OpAsmParser &parser,
                                  mlir::OperationState &state);

/// How many devices an `sdy.mesh` has.
int64_t countDevices(mlir::Operation *mesh);

/// Expands an `sdy.manual_computation`. Each replica holds whole tensors: it
/// slices its shards from the operands, runs the body, and gathers the results.
mlir::LogicalResult expandManualComputation(mlir::Operation *op);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_SHARDING_H
