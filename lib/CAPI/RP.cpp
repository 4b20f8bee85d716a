// The C API.

#include "rp/CAPI/RP.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Verifier.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Execution/Executable.h"
#include "rp/Pipelines/Options.h"

using namespace mlir;
using namespace rp;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(RP, rp, RPDialect)
MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(LRP, lrp, lrp::LRPDialect)
namespace {

constexpr unsigned uses = OptionInfo::Compile | OptionInfo::Round |
                          OptionInfo::Run | OptionInfo::Repeat;

struct Compiled {
  std::unique_ptr<Executable> executable;
  std::optional<int> threads;
};

} // namespace

DEFINE_C_API_PTR_METHODS(RpExecutable, Compiled)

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

RpExecutable rpExecutableCreateWithOptions(MlirModule module,
                                           intptr_t numOptions,
                                           const RpOption *options) {
  auto fails = [&](llvm::Error error) {
    return failed(report(unwrap(module).getContext(), std::move(error)));
  };
  Settings settings;
  for (const RpOption &option : ArrayRef(options, numOptions))
    if (fails(settings.set(unwrap(option.name), unwrap(option.value), uses)))
      return {nullptr};
  OwningOpRef<ModuleOp> copy = unwrap(module).clone();
  if ((settings.threadCount() && fails(checkThreadCount(settings.threads))) ||
      failed(verify(*copy)) || failed(selectEntry(*copy, settings.entry)) ||
      failed(applyRoundings(*copy, settings.rounding())))
    return {nullptr};
  std::unique_ptr<Executable> executable =
      Executable::compile(*copy, settings.entry, settings.pipeline());
  return wrap(executable
                  ? new Compiled{std::move(executable), settings.threadCount()}
                  : nullptr);
}

bool rpOptionGetInfo(intptr_t number, RpOptionInfo *info) {
  std::vector<OptionInfo> rows = OptionInfo::list(uses);
  if (number < 0 || number >= std::ssize(rows))
    return false;
  const OptionInfo &row = rows[number];
  *info = {wrap(row.name), wrap(row.type), wrap(row.defaultValue),
           wrap(row.help)};
  return true;
}

void rpExecutableDestroy(RpExecutable executable) { delete unwrap(executable); }

void rpExecutableThaw(RpExecutable executable) {
  unwrap(executable)->executable->thaw();
}

MlirType rpExecutableGetType(RpExecutable executable) {
  return wrap(unwrap(executable)->executable->getType());
}

MlirLogicalResult rpExecutableRun(RpExecutable executable, intptr_t numInputs,
                                  const RpBuffer *inputs, intptr_t numResults,
                                  const RpBuffer *results) {
  auto &[function, threads] = *unwrap(executable);
  ScopedThreadCount scope(threads);
  FunctionType type = function->getType();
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
              succeeded(function->run(in, out))));
}
