#include "CAPI/RP.h"

#include "Dialect/LRP/LRPOps.h"
#include "Execution/Executable.h"
#include "Import/Import.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Verifier.h"

using namespace rp;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(RP, rp, RPDialect)
MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(LRP, lrp, lrp::LRPDialect)
DEFINE_C_API_PTR_METHODS(RpExecutable, Executable)

static_assert(RpPrecisionModelTPU == static_cast<int>(PrecisionModel::TPU) &&
              RpPrecisionModelGPU == static_cast<int>(PrecisionModel::GPU));

void rpRegisterDialects(MlirDialectRegistry registry) {
  registerDialects(*unwrap(registry));
}

void rpRegisterPasses() { registerPasses(); }

MlirModule rpModuleCreateImport(MlirContext context, MlirStringRef text,
                                MlirStringRef name, RpPrecisionModel model) {
  return wrap(importProgram(unwrap(text), unwrap(name), unwrap(context),
                            static_cast<PrecisionModel>(model))
                  .release());
}

RpExecutable rpExecutableCreate(MlirModule module,
                                const RpCompileOptions *options) {
  RpCompileOptions flags = options ? *options : RpCompileOptions{};
  auto given = [](MlirStringRef text) {
    return text.length ? std::optional(unwrap(text).str()) : std::nullopt;
  };
  std::string entry = given(flags.entry).value_or("main");
  OwningOpRef<ModuleOp> copy = unwrap(module).clone();
  if (failed(verify(*copy)) || failed(selectEntry(*copy, entry)) ||
      failed(applyRoundings(*copy, {given(flags.round), given(flags.roundAt),
                                    given(flags.accumulate)})))
    return {nullptr};
  return wrap(
      Executable::compile(*copy, entry, {unwrap(flags.cpu).str(), flags.seed})
          .release());
}

void rpExecutableDestroy(RpExecutable executable) { delete unwrap(executable); }

MlirType rpExecutableGetType(RpExecutable executable) {
  return wrap(unwrap(executable)->getType());
}

MlirLogicalResult rpExecutableRun(RpExecutable executable, intptr_t numInputs,
                                  const RpBuffer *inputs, intptr_t numResults,
                                  const RpBuffer *results) {
  FunctionType type = unwrap(executable)->getType();
  SmallVector<ArrayView> in, out;
  auto view = [&](TypeRange types, ArrayRef<RpBuffer> buffers,
                  SmallVector<ArrayView> &views) {
    auto bytes = llvm::map_to_vector(buffers, [](const RpBuffer &buffer) {
      return MutableArrayRef(static_cast<char *>(buffer.data), buffer.bytes);
    });
    return succeeded(
        report(type.getContext(), viewBytes(types, bytes).moveInto(views)));
  };
  return wrap(
      success(view(type.getInputs(), {inputs, inputs + numInputs}, in) &&
              view(type.getResults(), {results, results + numResults}, out) &&
              succeeded(unwrap(executable)->run(in, out))));
}
