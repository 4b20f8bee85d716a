/* rp's C API. As in MLIR's C API, a call that fails returns a null object or a
 * failure, and emits a diagnostic in the context. To receive diagnostics, use
 * mlirContextAttachDiagnosticHandler. */

#ifndef RP_CAPI_RP_H
#define RP_CAPI_RP_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(RP, rp);
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(LRP, lrp);

/** Adds `rp`, `lrp` and the upstream dialects that they are lowered through. */
MLIR_CAPI_EXPORTED void rpRegisterDialects(MlirDialectRegistry registry);
/** Registers rp's passes and `rp-to-llvm-pipeline`. */
MLIR_CAPI_EXPORTED void rpRegisterPasses(void);

/** The device that determines what an imported precision tag means. */
typedef enum RpPrecisionModel {
  RpPrecisionModelCPU,
  RpPrecisionModelTPU,
  RpPrecisionModelGPU,
/* One for each device, such as RpPrecisionModelH100. */
#define RP_DEVICE(id, ...) RpPrecisionModel##id,
#include "rp/Formats/Devices.def"
} RpPrecisionModel;

/** Reads `rp`, StableHLO or HLO text. Diagnostics show `name` as the file name.
 * The caller owns the module, which is null after an error. */
MLIR_CAPI_EXPORTED MlirModule rpModuleCreateImport(MlirContext context,
                                                   MlirStringRef text,
                                                   MlirStringRef name,
                                                   RpPrecisionModel model);

/** A function that is compiled into this process. Its context must outlive it.
 */
typedef struct RpExecutable {
  void *ptr;
} RpExecutable;

/** One of rp-run's flags, without its dashes, and its value as text. */
typedef struct RpOption {
  MlirStringRef name, value;
} RpOption;

/** Compiles a copy of `module`, with any of the options that `rpOptionGetInfo`
 * lists. */
MLIR_CAPI_EXPORTED RpExecutable rpExecutableCreateWithOptions(
    MlirModule module, intptr_t numOptions, const RpOption *options);

typedef struct RpOptionInfo {
  MlirStringRef name, type, defaultValue, help;
} RpOptionInfo;

/** Describes the option with this index. Returns false if there is none. */
MLIR_CAPI_EXPORTED bool rpOptionGetInfo(intptr_t number, RpOptionInfo *info);

MLIR_CAPI_EXPORTED void rpExecutableDestroy(RpExecutable executable);
static inline bool rpExecutableIsNull(RpExecutable executable) {
  return !executable.ptr;
}

/** With the option `frozen`, makes the next run recompute the values that
   depend on weights. Call this after modifying a weight in GPU memory. */
MLIR_CAPI_EXPORTED void rpExecutableThaw(RpExecutable executable);

/** The function's type, on tensors. */
MLIR_CAPI_EXPORTED MlirType rpExecutableGetType(RpExecutable executable);

/** A row-major tensor. An element narrower than a byte takes a whole one. */
typedef struct RpBuffer {
  void *data;
  size_t bytes;
} RpBuffer;

/** Calls the function, which only reads `inputs`. A result must not overlap any
 * other buffer. Fails if a count, a size or an alignment is wrong, or if one of
 * the program's checks fails. Calls on one executable must not be concurrent.
 */
MLIR_CAPI_EXPORTED MlirLogicalResult rpExecutableRun(RpExecutable executable,
                                                     intptr_t numInputs,
                                                     const RpBuffer *inputs,
                                                     intptr_t numResults,
                                                     const RpBuffer *results);

#ifdef __cplusplus
}
#endif

#endif /* RP_CAPI_RP_H */
