// The names of LLVM and MLIR that rp's headers use without their namespace.

#ifndef RP_SUPPORT_LLVM_H
#define RP_SUPPORT_LLVM_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir {
class FunctionOpInterface;
class IRMapping;
class OpPassManager;
class PassManager;

namespace arith {}
namespace func {}
namespace math {}
namespace memref {}
namespace scf {}
namespace vector {}
} // namespace mlir

namespace rp {

namespace arith = mlir::arith;
namespace func = mlir::func;
namespace math = mlir::math;
namespace memref = mlir::memref;
namespace scf = mlir::scf;
namespace vector = mlir::vector;

using mlir::APFloat, mlir::APInt, mlir::ArrayRef, mlir::BitVector,
    mlir::DenseMap, mlir::DenseSet, mlir::function_ref, mlir::MutableArrayRef,
    mlir::raw_ostream, mlir::SetVector, mlir::SmallString, mlir::SmallVector,
    mlir::SmallVectorImpl, mlir::SMLoc, mlir::StringLiteral, mlir::StringRef,
    mlir::Twine;

using mlir::cast, mlir::dyn_cast, mlir::dyn_cast_if_present, mlir::isa,
    mlir::isa_and_present;

using mlir::Diagnostic, mlir::emitError, mlir::failed, mlir::failure,
    mlir::FailureOr, mlir::InFlightDiagnostic, mlir::LogicalResult,
    mlir::ParseResult, mlir::ScopedDiagnosticHandler,
    mlir::SourceMgrDiagnosticHandler, mlir::succeeded, mlir::success;

using mlir::AsmParser, mlir::AsmPrinter, mlir::Block, mlir::BlockArgument,
    mlir::Builder, mlir::DialectRegistry, mlir::FunctionOpInterface,
    mlir::ImplicitLocOpBuilder, mlir::IRMapping, mlir::Location,
    mlir::MLIRContext, mlir::ModuleOp, mlir::OpAsmParser, mlir::OpAsmPrinter,
    mlir::OpBuilder, mlir::OperandRange, mlir::Operation, mlir::OperationName,
    mlir::OperationState, mlir::OpOperand, mlir::OpPassManager, mlir::OpResult,
    mlir::OwningOpRef, mlir::PassManager, mlir::PatternRewriter, mlir::Region,
    mlir::RegisteredOperationName, mlir::RewritePatternSet, mlir::SymbolTable,
    mlir::UnknownLoc, mlir::Value, mlir::ValueRange, mlir::WalkResult;

using mlir::ArrayAttr, mlir::Attribute, mlir::DenseBoolArrayAttr,
    mlir::DenseElementsAttr, mlir::DenseI64ArrayAttr,
    mlir::DenseIntElementsAttr, mlir::FloatAttr, mlir::IntegerAttr,
    mlir::StringAttr, mlir::TypedAttr;

using mlir::ComplexType, mlir::Float32Type, mlir::Float64Type, mlir::FloatType,
    mlir::FunctionType, mlir::IntegerType, mlir::MemRefType,
    mlir::RankedTensorType, mlir::ShapedType, mlir::Type, mlir::TypeRange,
    mlir::VectorType;

} // namespace rp

#endif // RP_SUPPORT_LLVM_H
