// The extension module `rp_mlir._native`. It takes and returns arrays as plain
// bytes; the Python code knows their frameworks and element types.

#include "Session.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "rp/Arrays/Files.h"
#include "rp/Dialect/RP/RPOps.h"
#include "rp/Execution/Gpu.h"
#include "rp/Pipelines/Pipelines.h"
#include "rp/Runtime/Cpu/Machine.h"
#include "rp/Sites/Sites.h"
#include "rp/Transforms/Rewrites.h"

#include <malloc.h>

using namespace mlir;
using namespace nanobind::literals;
using namespace rp;
using namespace rp::python;

namespace {

constexpr unsigned sharedUses =
    OptionInfo::Import | OptionInfo::Compile | OptionInfo::Run;

/// Any array that supports DLPack, on any device.
using DLPackArray = nb::ndarray<nb::ro, nb::c_contig>;
using GpuOutput =
    nb::ndarray<nb::array_api, uint8_t, nb::ndim<1>, nb::device::cuda>;

/// The name and the type of each option of these uses.
Given optionsOf(unsigned uses) {
  Given types;
  for (const OptionInfo &row : OptionInfo::list(uses))
    types[row.name.str()] = row.type;
  return types;
}

/// The name of each option's value, its default and its help, for `--help`.
auto optionHelp() {
  std::map<std::string, std::tuple<std::string, std::string, std::string>> rows;
  for (const OptionInfo &row : OptionInfo::list(/*uses=*/~0U))
    rows[row.name.str()] = {row.valueName.str(), row.defaultValue.str(),
                            row.help.str()};
  return rows;
}

/// A program in a context of its own.
class Program : Session {
public:
  /// The `constants` replace the last arguments of the entry function.
  Program(const std::string &text, const std::string &name,
          const Given &options, const std::vector<Input> &constants)
      : Session(options) {
    withoutGil([&] {
      module = import(text, name, settings);
      require(success(static_cast<bool>(module)));
      inlineConstants(constants);
      type = valueOf(selectEntry(*module, settings.entry));
      hoistingAdvice = adviceOn(*module, settings.entry);
    });
  }

  Signature inputs() const { return signatureOf(type.getInputs()); }
  Signature results() const { return signatureOf(type.getResults()); }
  const std::string &advice() const { return hoistingAdvice; }

  /// Whether the compiled program draws random bits.
  bool isRandom = false;

  /// With `growsCaches`, returns the fields of each `GrowingArgument`, and of
  /// each `EncodedCache`.
  auto compile(bool growsCaches) {
    std::vector<std::tuple<unsigned, unsigned, int64_t, unsigned>> grown;
    std::vector<
        std::tuple<decltype(EncodedCache::parts), std::string, std::string>>
        encoded;
    withoutGil([&] {
      auto compilers = startCompilerThreads();
      require(applyRoundings(*module, settings.rounding()));
      if (growsCaches) {
        PassManager passes(&context);
        addInliningAndNumerics(passes, settings.pipeline());
        require(passes.run(*module));
        for (auto &[parts, encoder, decoder] :
             holdCachesAsCodes(*module, settings.entry))
          encoded.emplace_back(parts, encoder, decoder);
        for (auto [argument, result, dim, capacity] :
             growCachesInPlace(*module, settings.entry))
          grown.emplace_back(argument, result, dim, capacity);
      }
      module->walk([&](Operation *op) { isRandom |= isStochastic(op); });
      executable =
          Executable::compile(*module, settings.entry, settings.pipeline());
      require(success(executable != nullptr));
    });
    return std::pair(grown, encoded);
  }

  /// Sets the symbolic sizes, or finds them from the arguments' shapes. Returns
  /// why the program cannot run at them, or an empty string.
  std::string setSizes(const std::vector<int64_t> &sizes) {
    return resize([&] { return executable->setSizes(sizes); });
  }
  std::string setShapes(const std::vector<std::vector<int64_t>> &shapes) {
    return resize([&] {
      return executable->setShapes(llvm::map_to_vector(
          shapes, [](ArrayRef<int64_t> shape) { return Dims(shape); }));
    });
  }

  /// With `seedOffset`, this runs as a first call would with the seed increased
  /// by that much.
  std::vector<Output> run(const std::vector<Input> &arguments,
                          std::optional<uint64_t> seedOffset) {
    SmallVector<Array> arrays;
    Signals signals;
    withoutGil([&] {
      arrays = valueOf(executable->allocateResults());
      if (seedOffset)
        executable->reseed(*seedOffset);
      require(executable->runWatched(view(arguments), viewsOf(arrays),
                                     {.isInterrupted = signals}));
    });
    signals.rethrow();
    return outputsOf(arrays);
  }

  /// Runs on memory that the caller keeps alive. The results must be aligned.
  void runAt(const std::vector<Span> &arguments,
             const std::vector<Span> &results, bool trustsWeights) {
    runOnStream(arguments, results, 0, trustsWeights);
  }

  /// Allocates GPU memory for each result.
  std::vector<GpuOutput> allocateOnGpu() {
    int ordinal = requireGpu().ordinal;
    SmallVector<Array> arrays;
    withoutGil(
        [&] { arrays = valueOf(executable->allocateResultsOnDevice()); });
    std::vector<GpuOutput> outputs;
    for (const Array &array : arrays)
      outputs.push_back(GpuOutput(
          array.data, {static_cast<size_t>(array.bytes())}, ownerOf(array), {},
          nb::dtype<uint8_t>(), nb::device::cuda::value, ordinal));
    return outputs;
  }

  /// `stream` is a `CUstream`.
  void runOnGpu(const std::vector<DLPackArray> &arguments,
                const std::vector<DLPackArray> &results, uintptr_t stream) {
    requireGpu();
    auto placesOf = [](const std::vector<DLPackArray> &arrays) {
      std::vector<Span> spans;
      spans.reserve(arrays.size());
      for (const DLPackArray &array : arrays)
        spans.emplace_back(reinterpret_cast<uintptr_t>(array.data()),
                           array.nbytes());
      return spans;
    };
    runOnStream(placesOf(arguments), placesOf(results), stream);
  }

  void thaw() {
    withoutGil([&] { executable->thaw(); });
  }

  void releaseArena() {
    withoutGil([&] { executable->releaseArena(); });
  }

  std::string listSites() {
    std::string table;
    llvm::raw_string_ostream os(table);
    withoutGil(
        [&] { require(rp::listSites(*module, settings.rounding(), os)); });
    return table;
  }

  /// The mark, the name and the line of each head and router.
  std::vector<std::tuple<std::string, std::string, unsigned>>
  headsAndRouters() {
    std::vector<std::tuple<std::string, std::string, unsigned>> found;
    withoutGil([&] {
      for (auto [op, mark] : findHeadsAndRouters(*module)) {
        auto name = originLocOf(op)->findInstanceOf<NameLoc>();
        auto line = originLocOf(op)->findInstanceOf<FileLineColRange>();
        found.emplace_back(mark, name ? asUtf8(name.getName()) : "",
                           line ? line.getStartLine() : 0);
      }
    });
    return found;
  }

private:
  std::string resize(function_ref<llvm::Error()> set) {
    std::string refusal;
    withoutGil([&] {
      refusal = llvm::toString(set());
      type = executable->getType();
    });
    return asUtf8(refusal);
  }

  void runOnStream(const std::vector<Span> &arguments,
                   const std::vector<Span> &results, uintptr_t stream,
                   bool trustsWeights = false) {
    Signals signals;
    withoutGil([&] {
      require(executable->runWatched(view(type.getInputs(), arguments),
                                     view(type.getResults(), results),
                                     {.isInterrupted = signals,
                                      .stream = std::bit_cast<void *>(stream),
                                      .trustsWeights = trustsWeights}));
    });
    signals.rethrow();
  }

  const Gpu &requireGpu() const {
    if (!executable->getGpu())
      throw Error("the program was not compiled for a GPU");
    return *executable->getGpu();
  }

  void inlineConstants(ArrayRef<Input> constants) {
    auto function = module->lookupSymbol<func::FuncOp>(settings.entry);
    ArrayRef<BlockArgument> arguments =
        function.getArguments().take_back(constants.size());
    SmallVector<ArrayView> arrays = orThrow(
        viewSpans(ValueRange(arguments).getTypes(), spansOf(constants)));
    OpBuilder b = OpBuilder::atBlockBegin(&function.front());
    BitVector replaced(function.getNumArguments());
    for (auto [argument, array] : llvm::zip_equal(arguments, arrays)) {
      Value(argument).replaceAllUsesWith(ConstantOp::create(
          b, argument.getLoc(),
          DenseElementsAttr::getFromRawBuffer(
              array.type, {array.data, static_cast<size_t>(array.bytes())})));
      replaced.set(argument.getArgNumber());
    }
    require(function.eraseArguments(replaced));
  }

  using Session::view;
  SmallVector<ArrayView> view(const std::vector<Input> &arguments) {
    return view(type.getInputs(), spansOf(arguments));
  }

  std::string hoistingAdvice;
  OwningOpRef<ModuleOp> module;
  FunctionType type;
  std::unique_ptr<Executable> executable;
};

/// Fails if a selection of sites matches nothing in all the pieces together.
void checkPieces(const std::vector<std::string> &texts, const std::string &name,
                 const Given &options) {
  Session session(options);
  session.withoutGil([&] {
    OwningOpRef<ModuleOp> whole;
    for (auto [number, text] : llvm::enumerate(texts)) {
      OwningOpRef<ModuleOp> piece =
          session.import(text, name, session.settings);
      session.require(success(static_cast<bool>(piece)));
      auto function = *piece->getOps<func::FuncOp>().begin();
      function.setName("piece" + std::to_string(number));
      if (whole)
        function->moveBefore(whole->getBody(), whole->getBody()->end());
      else
        whole = std::move(piece);
    }
    (*whole)->removeAttr(mark::piece);
    session.require(
        rp::listSites(*whole, session.settings.rounding(), llvm::nulls()));
  });
}

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares it.
NB_MODULE(_native, m) {
  // PyTorch's caches hold programs until the process ends.
  nb::set_leak_warnings(false);
  [[maybe_unused]] nb::exception<Error> error(m, "Error");
  m.attr("PROGRAM_OPTIONS") =
      optionsOf(sharedUses | OptionInfo::Round | OptionInfo::Repeat);
  m.attr("STUDY_OPTIONS") =
      optionsOf(sharedUses | OptionInfo::Study | OptionInfo::Data);
  m.attr("DATA_OPTIONS") = optionsOf(OptionInfo::Data);
  m.attr("OPTION_HELP") = optionHelp();
  m.def("check_rounding", [](const Given &options) {
    Recipe recipe;
    Recipe::Sum accumulator;
    orThrow(settingsOf(options).rounding().parse(recipe, accumulator));
  });
  m.def("precision_model", [](const Given &options) {
    return precisionModelNames[static_cast<int>(
                                   settingsOf(options).precisionModel)]
        .str();
  });
  m.def("is_block_format", [](const std::string &name) {
    return orThrow(Format::parse(name)).isBlock();
  });
  m.def("is_stochastic_format", [](const std::string &name) {
    return orThrow(Format::parse(name)).isStochastic();
  });
  m.def("bytecode_as_text",
        [](const nb::bytes &data) -> std::optional<std::string> {
          StringRef bytes(data.c_str(), data.size());
          if (!isOwnBytecode(bytes))
            return std::nullopt;
          Session session({});
          OwningOpRef<ModuleOp> module = importProgram(
              bytes, "<program>", &session.context, PrecisionModel::CPU);
          session.require(success(static_cast<bool>(module)));
          std::string text;
          llvm::raw_string_ostream os(text);
          module->print(os, OpPrintingFlags().enableDebugInfo());
          return text;
        });
  m.def("can_import", [](const std::string &text) {
    Session session({});
    return static_cast<bool>(importProgram(text, "<program>", &session.context,
                                           PrecisionModel::CPU));
  });
  m.def("read_recipe", [](const std::string &source) {
    return rulesOf(orThrow(Recipe::load(source)));
  });
  m.def("write_recipe", [](const std::string &source, const std::string &path) {
    Recipe recipe = orThrow(Recipe::load(source));
    orThrow(writeFile(path, [&](raw_ostream &os) { recipe.print(os); }));
  });
  m.def("check_outputs", [](const std::vector<std::string> &paths) {
    for (const std::string &path : paths)
      orThrow(checkWritable(path));
    orThrow(checkDistinct(paths));
  });
  m.def("write_file", [](const std::string &path, const nb::bytes &data) {
    orThrow(writeFile(
        path, [&](raw_ostream &os) { os.write(data.c_str(), data.size()); }));
  });
  m.def("check_pieces", checkPieces, "texts"_a, "name"_a, "options"_a);
  m.def("release_free_memory", [] { malloc_trim(0); });

  nb::class_<Program>(m, "Program")
      .def(nb::init<const std::string &, const std::string &, const Given &,
                    const std::vector<Input> &>(),
           "text"_a, "name"_a, "options"_a, "constants"_a = nb::tuple())
      .def_prop_ro("inputs", &Program::inputs)
      .def_prop_ro("results", &Program::results)
      .def("compile", &Program::compile, "grows_caches"_a = false)
      .def_ro("is_random", &Program::isRandom)
      .def_prop_ro("advice", &Program::advice)
      .def("set_sizes", &Program::setSizes, "sizes"_a)
      .def("set_shapes", &Program::setShapes, "shapes"_a)
      .def("run", &Program::run, "arguments"_a, "seed_offset"_a = nb::none())
      .def("run_at", &Program::runAt, "arguments"_a, "results"_a,
           "trusts_weights"_a)
      .def("allocate_on_gpu", &Program::allocateOnGpu)
      .def("run_on_gpu", &Program::runOnGpu, "arguments"_a, "results"_a,
           "stream"_a)
      .def("thaw", &Program::thaw)
      .def("list_sites", &Program::listSites)
      .def("release_arena", &Program::releaseArena)
      .def("heads_and_routers", &Program::headsAndRouters);
  m.def("prefer_huge_pages", [](uintptr_t address, size_t bytes) {
    preferHugePages(std::bit_cast<void *>(address), bytes);
  });
  defineContainers(m);
  defineFit(m);
  defineRanks(m);
  defineStudies(m);
  defineTracedProgram(m);
}
