// Spells out the manual sharding of Shardy's ops.

#ifndef RP_LIB_IMPORT_STABLEHLO_SHARDING_H
#define RP_LIB_IMPORT_STABLEHLO_SHARDING_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"

// The ops of Shardy, in which JAX writes `shard_map` and `pmap`.
namespace rp {

/// Parses an op of `sdy` as an unregistered one.
mlir::ParseResult parseShardingOp(mlir::OpAsmParser &parser,
                                  mlir::OperationState &state);

/// How many devices an `sdy.mesh` has.
int64_t countDevices(mlir::Operation *mesh);

/// Spells an `sdy.manual_computation` out. Each replica holds whole tensors: it
/// cuts its shards from the operands, runs the body, and gathers the results.
mlir::LogicalResult expandManualComputation(mlir::Operation *op);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_SHARDING_H
