// Small programs of arithmetic on arrays, each compiled when it first runs.

#ifndef RP_LIB_STUDY_FIT_ROUTINES_H
#define RP_LIB_STUDY_FIT_ROUTINES_H

#include "rp/Execution/Executable.h"
#include "rp/Import/Solvers/Tensor.h"

namespace rp {

using algorithms::Tensor, algorithms::Tensors;
using Arrays = SmallVector<Array>;

class Routines {
public:
  Routines(MLIRContext *context, PipelineOptions options)
      : context(context), options(std::move(options)) {}

  /// Runs the program that `build` makes. `key` must differ wherever that
  /// program does for inputs of the same types.
  FailureOr<Arrays> run(const Twine &key, ArrayRef<ArrayView> inputs,
                        function_ref<Tensors(ArrayRef<Tensor>)> build);
  /// The same, for a program of one result.
  FailureOr<Array> compute(const Twine &key, ArrayRef<ArrayView> inputs,
                           function_ref<Tensor(ArrayRef<Tensor>)> build);

  /// Compiles the module's function "main", unless an equal one is known.
  /// Returns null after an error.
  Executable *compile(ModuleOp module);
  FailureOr<Arrays> run(Executable &executable, ArrayRef<ArrayView> inputs);

  /// An array of zeros.
  FailureOr<Array> zeros(ArrayRef<int64_t> shape, Type element = nullptr);
  /// Views these numbers as a tensor of this shape.
  ArrayView view(ArrayRef<float> numbers, ArrayRef<int64_t> shape) const;
  ArrayView view(ArrayRef<int32_t> numbers) const;

  MLIRContext *context;

private:
  Executable *find(StringRef key, function_ref<ModuleOp()> make);
  /// Allocating a large array again and again would fragment the heap, so this
  /// reuses one that has fallen out of use.
  FailureOr<Array> allocate(RankedTensorType type);

  PipelineOptions options;
  llvm::StringMap<std::unique_ptr<Executable>> executables;
  Array arena;
  std::vector<std::shared_ptr<Array>> largeArrays;
};

inline MutableArrayRef<float> floatsOf(const ArrayView &array) {
  return {reinterpret_cast<float *>(array.data),
          static_cast<size_t>(array.size())};
}

inline Tensor inF32(const Tensor &x) {
  return x.convert(x.steps->getF32Type());
}

} // namespace rp

#endif // RP_LIB_STUDY_FIT_ROUTINES_H
