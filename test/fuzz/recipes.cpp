// Any text is refused, or else is a recipe that prints to itself and can be
// matched against a program.

#include "Quiet.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "rp/Sites/Recipes.h"

namespace {

constexpr llvm::StringLiteral program = R"(
func.func @main(%x: tensor<4xf32>, %w: tensor<4xf32> {rp.weight}) -> tensor<f32> {
  %0 = rp.dot %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32> loc("h/0/lm_head/dot")
  return %0 : tensor<f32>
})";

std::string printed(const rp::Recipe &recipe) {
  std::string text;
  llvm::raw_string_ostream os(text);
  recipe.print(os);
  return text;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  std::optional<rp::Recipe> recipe =
      llvm::expectedToOptional(rp::Recipe::parse({data, size}, "fuzz"));
  if (!recipe)
    return 0;
  mlir::MLIRContext &context = *quietContext();
  context.loadDialect<rp::RPDialect, mlir::func::FuncDialect>();
  auto module = mlir::parseSourceString<mlir::ModuleOp>(program, &context);
  if (mlir::succeeded(rp::printSites(*module, *recipe, {}, llvm::nulls())) &&
      printed(llvm::cantFail(rp::Recipe::parse(printed(*recipe), "again"))) !=
          printed(*recipe))
    std::abort();
  return 0;
}
