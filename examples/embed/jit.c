/* Compiles a program at run time through the C API, and calls it. */

#include "mlir-c/Diagnostics.h"
#include "rp/CAPI/RP.h"

#include <stdio.h>

static void print(MlirStringRef text, void *stream) {
  fwrite(text.data, 1, text.length, stream);
}

static MlirLogicalResult onDiagnostic(MlirDiagnostic diagnostic, void *stream) {
  mlirLocationPrint(mlirDiagnosticGetLocation(diagnostic), print, stream);
  fputs(": ", stream);
  mlirDiagnosticPrint(diagnostic, print, stream);
  fputs("\n", stream);
  return mlirLogicalResultSuccess();
}

/* Prints three squares in this format. */
static bool square(MlirModule module, const char *format) {
  RpOption option = {mlirStringRefCreateFromCString("round"),
                     mlirStringRefCreateFromCString(format)};
  RpExecutable executable = rpExecutableCreateWithOptions(module, 1, &option);
  if (rpExecutableIsNull(executable))
    return false;
  float x[3] = {0.5F, 3, 300}, y[3];
  RpBuffer input = {x, sizeof(x)}, result = {y, sizeof(y)};
  bool ran = mlirLogicalResultIsSuccess(
      rpExecutableRun(executable, 1, &input, 1, &result));
  if (ran)
    printf("%g %g %g\n", y[0], y[1], y[2]);
  rpExecutableDestroy(executable);
  return ran;
}

int main(int argc, char **argv) {
  const char *text =
      "ENTRY main { x = f32[3] parameter(0) y = f32[3] multiply(x, x) }";
  MlirContext context = mlirContextCreate();
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__rp__(), context);
  mlirContextAttachDiagnosticHandler(context, onDiagnostic, stderr, NULL);
  MlirModule module = rpModuleCreateImport(
      context, mlirStringRefCreateFromCString(text),
      mlirStringRefCreateFromCString("square.hlo"), RpPrecisionModelCPU);
  bool ran =
      !mlirModuleIsNull(module) && square(module, argc > 1 ? argv[1] : "bf16");
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  return !ran;
}
