// Turns HLO's attributes into those of `rp` ops.

#ifndef RP_LIB_IMPORT_HLO_HLOATTRIBUTES_H
#define RP_LIB_IMPORT_HLO_HLOATTRIBUTES_H

#include "HLOText.h"
#include "rp/Dialect/RP/Collectives.h"

namespace rp::hlo {

/// The text of an attribute that the instruction must have.
Cursor required(const Cursor &source, const Instruction &instruction,
                StringRef key);

/// The attributes of the `rp` op for an instruction whose operands have these
/// element types.
mlir::NamedAttrList convertAttributes(Cursor source,
                                      const Instruction &instruction,
                                      ArrayRef<Type> operands);

/// Fails if the instruction has an attribute that was never read and that might
/// affect results.
void refuseUnread(Cursor source, const Instruction &instruction);

/// Fails unless a `TopK` custom call orders floats as `top_k` does.
void checkTopKConfig(Cursor source, const Instruction &instruction);

/// Reads `replica_groups` in any of its three forms.
Groups parseReplicaGroups(Cursor in);

/// The fields of a `__cublas$gemm`'s `backend_config`.
struct GemmConfig {
  std::complex<double> alpha;
  double beta;
  DotDimensionsAttr dimensions;
  /// The precision tags and algorithm, as attributes of a dot.
  mlir::NamedAttrList precision;
};
GemmConfig parseGemmConfig(Cursor source, const Instruction &instruction,
                           ArrayRef<Type> operands);

/// The attributes of an instruction or a custom call that is expanded.
mlir::NamedAttrList convertExpandedAttributes(Cursor source,
                                              const Instruction &instruction);

} // namespace rp::hlo

#endif // RP_LIB_IMPORT_HLO_HLOATTRIBUTES_H
