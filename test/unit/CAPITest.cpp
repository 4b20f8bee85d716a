// The C API.

#include "mlir-c/Diagnostics.h"
#include "rp/CAPI/RP.h"

#include <gtest/gtest.h>

#include <cmath>
#include <utility>

namespace {

MlirStringRef ref(const char *text) {
  return mlirStringRefCreateFromCString(text);
}

class CAPI : public testing::Test {
protected:
  void SetUp() override {
    mlirContextAttachDiagnosticHandler(
        context,
        [](MlirDiagnostic diagnostic, void *log) {
          mlirDiagnosticPrint(
              diagnostic,
              [](MlirStringRef text, void *log) {
                static_cast<std::string *>(log)->append(text.data, text.length);
              },
              log);
          return mlirLogicalResultSuccess();
        },
        &errors, nullptr);
    module = rpModuleCreateImport(context, ref(R"(
      func.func @main(%x: tensor<1xf32>) -> tensor<f32> {
        %m = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<1xf32>) -> tensor<2x1xf32>
        %d = stablehlo.dot_general %m, %m, contracting_dims = [1] x [1] : (tensor<2x1xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
        %s = stablehlo.slice %d [0:1, 0:1] : (tensor<2x2xf32>) -> tensor<1x1xf32>
        %0 = stablehlo.reshape %s : (tensor<1x1xf32>) -> tensor<f32>
        return %0 : tensor<f32>
      })"),
                                  ref("dot.mlir"), RpPrecisionModelTPU);
    ASSERT_FALSE(mlirModuleIsNull(module)) << errors;
  }
  void TearDown() override {
    rpExecutableDestroy(executable);
    mlirModuleDestroy(module);
    mlirContextDestroy(context);
  }

  bool run(size_t bytes, intptr_t inputs = 1) {
    RpBuffer input{&x, bytes}, result{&y, sizeof(y)};
    return mlirLogicalResultIsSuccess(
        rpExecutableRun(executable, inputs, &input, 1, &result));
  }

  MlirContext context = mlirContextCreate();
  MlirModule module{};
  RpExecutable executable{};
  std::string errors;
  float x = 257, y = 0;
};

TEST_F(CAPI, DialectHandlesLoadTheOps) {
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__lrp__(), context);
  EXPECT_TRUE(mlirContextIsRegisteredOperation(context, ref("lrp.round")));
  EXPECT_TRUE(mlirStringRefEqual(
      mlirDialectHandleGetNamespace(mlirGetDialectHandle__rp__()), ref("rp")));
}

TEST_F(CAPI, AModuleCompilesMoreThanOnce) {
  RpOption option{ref("round"), ref("e5m2")};
  executable = rpExecutableCreateWithOptions(module, 1, &option);
  ASSERT_TRUE(run(sizeof(x))) << errors;
  EXPECT_EQ(y, HUGE_VALF);
  rpExecutableDestroy(executable);

  // A TPU's product of matrices rounds 257 to bf16's 256.
  executable = rpExecutableCreateWithOptions(module, 0, nullptr);
  ASSERT_TRUE(run(sizeof(x))) << errors;
  EXPECT_EQ(y, 256 * 256);
  EXPECT_TRUE(mlirTypeEqual(
      rpExecutableGetType(executable),
      mlirTypeParseGet(context, ref("(tensor<1xf32>) -> tensor<f32>"))));
}

TEST_F(CAPI, OptionsGoByName) {
  RpOption options[] = {{ref("accumulate"), ref("e5m2")},
                        {ref("threads"), ref("1")},
                        {ref("rounding"), ref("bf16")}};
  executable = rpExecutableCreateWithOptions(module, 2, options);
  ASSERT_TRUE(run(sizeof(x))) << errors;
  EXPECT_EQ(y, HUGE_VALF);

  std::string names;
  RpOptionInfo info;
  for (intptr_t number = 0; rpOptionGetInfo(number, &info); ++number)
    names.append(number ? ", " : "").append(info.name.data, info.name.length);
  EXPECT_TRUE(
      rpExecutableIsNull(rpExecutableCreateWithOptions(module, 3, options)));
  EXPECT_EQ(errors, "unknown option 'rounding'; the options are " + names);
}

TEST_F(CAPI, AFrozenRecipeSeesAWeightChangeInPlace) {
  RpOption options[] = {{ref("recipe"), ref("{weights: int8}")},
                        {ref("weight-argnums"), ref("0")},
                        {ref("frozen"), ref("true")}};
  executable = rpExecutableCreateWithOptions(module, 3, options);
  ASSERT_TRUE(run(sizeof(x))) << errors;
  EXPECT_EQ(y, 127 * 127);
  x = 2.75;
  ASSERT_TRUE(run(sizeof(x)));
  EXPECT_EQ(y, 3 * 3);
  rpExecutableThaw(executable);
  ASSERT_TRUE(run(sizeof(x)));
  EXPECT_EQ(y, 3 * 3);
}

TEST_F(CAPI, WrongBuffersAreRefused) {
  executable = rpExecutableCreateWithOptions(module, 0, nullptr);
  EXPECT_FALSE(run(2));
  EXPECT_EQ(std::exchange(errors, ""),
            "array 0 has 2 bytes, but a tensor<1xf32> has 4");
  EXPECT_FALSE(run(sizeof(x), 0));
  EXPECT_EQ(errors, "expected 1 arrays, but found 0");
}

TEST_F(CAPI, ErrorsAreDiagnostics) {
  RpOption option{ref("entry"), ref("other")};
  EXPECT_TRUE(
      rpExecutableIsNull(rpExecutableCreateWithOptions(module, 1, &option)));
  EXPECT_EQ(std::exchange(errors, ""),
            "there is no function 'other'; the program has main");
  EXPECT_TRUE(mlirModuleIsNull(rpModuleCreateImport(
      context, ref(""), ref("none.mlir"), RpPrecisionModelCPU)));
  EXPECT_EQ(errors, "none.mlir: the file is empty");
}

} // namespace
