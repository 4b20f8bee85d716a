// Compiles and runs program text for a test.

#ifndef RP_TEST_UNIT_HARNESS_H
#define RP_TEST_UNIT_HARNESS_H

#include "rp/Execution/Executable.h"
#include "rp/Import/Import.h"

#include <gtest/gtest.h>

namespace rp::test {

/// A program compiled from text, whose first argument is an array of patterns.
class Program {
public:
  explicit Program(StringRef text) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    llvm::SourceMgr source;
    source.AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(text, "test"), SMLoc());
    OwningOpRef<ModuleOp> module =
        importProgram(source, &context, PrecisionModel::CPU);
    if (module)
      executable =
          Executable::compile(*module, "main", {.cpu = "", .verifyEach = true});
    if (!executable)
      llvm::reportFatalUsageError("the test's program does not compile");
    for (Type type : executable->getType().getInputs())
      inputs.push_back(
          llvm::cantFail(Array::allocate(cast<RankedTensorType>(type))));
    results = executable->allocateResults().value_or(results);
  }

  template <typename Word>
  void setInput(size_t number, ArrayRef<Word> words) {
    int64_t bytes = bytesOf(inputs[number].type.getElementType());
    ASSERT_EQ(std::ssize(words), inputs[number].size());
    for (int64_t i = 0; i < std::ssize(words); ++i)
      std::memcpy(inputs[number].data + i * bytes, &words[i], bytes);
  }

  ArrayRef<Array> run() {
    EXPECT_TRUE(succeeded(executable->run(viewsOf(inputs), viewsOf(results))));
    return results;
  }

private:
  MLIRContext context;
  std::unique_ptr<Executable> executable;
  SmallVector<Array> inputs, results;
};

} // namespace rp::test

#endif // RP_TEST_UNIT_HARNESS_H
