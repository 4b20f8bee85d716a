rp_add_library(RPSupport Support/Diagnostics.cpp Support/Nesting.cpp)
rp_add_library(RPFormats Formats/Format.cpp Formats/Grid.cpp)
rp_add_library(RPEmit Emit/Emitter.cpp Emit/Encoding.cpp Emit/Rounding.cpp LINK RPFormats)

rp_add_library(RPDialect
  Dialect/RP/Building.cpp
  Dialect/RP/Check.cpp
  Dialect/RP/CollectiveOps.cpp
  Dialect/RP/ContractionOps.cpp
  Dialect/RP/ContractionSyntax.cpp
  Dialect/RP/ControlFlowOps.cpp
  Dialect/RP/ElementwiseOps.cpp
  Dialect/RP/IndexingOps.cpp
  Dialect/RP/Precision.cpp
  Dialect/RP/ReductionOps.cpp
  Dialect/RP/RoundingOps.cpp
  Dialect/RP/RPDialect.cpp
  Dialect/RP/RPOps.cpp
  Dialect/RP/ShapeOps.cpp
  Dialect/RP/Syntax.cpp
  Dialect/RP/Tensors.cpp
  LINK RPEmit RPSupport)
rp_add_library(LRPDialect
  Dialect/LRP/LRPDialect.cpp Dialect/LRP/LRPOps.cpp Dialect/LRP/Twins.cpp
  LINK RPDialect)

rp_add_library(RPTransforms
  Transforms/Accumulate.cpp
  Transforms/AssignBuffers.cpp
  Transforms/Cost.cpp
  Transforms/ExpandBlockFormats.cpp
  Transforms/ExpandPrecision.cpp
  Transforms/Fuse.cpp
  Transforms/Graph.cpp
  Transforms/Inline.cpp
  Transforms/KernelKinds.cpp
  Transforms/Round.cpp
  Transforms/Samplers.cpp
  Transforms/SeedRoundings.cpp
  Transforms/Simplify.cpp
  Transforms/Sites.cpp
  LINK LRPDialect)

rp_add_library(RPConversion
  Conversion/HostCalls.cpp
  Conversion/Target.cpp
  Conversion/LRPToVector/AccessPatterns.cpp
  Conversion/LRPToVector/Blocking.cpp
  Conversion/LRPToVector/Complex.cpp
  Conversion/LRPToVector/Contraction.cpp
  Conversion/LRPToVector/Element.cpp
  Conversion/LRPToVector/Evaluator.cpp
  Conversion/LRPToVector/FunctionLowering.cpp
  Conversion/LRPToVector/Index.cpp
  Conversion/LRPToVector/Kernel.cpp
  Conversion/LRPToVector/KernelCache.cpp
  Conversion/LRPToVector/LoopKernels.cpp
  Conversion/LRPToVector/Lowering.cpp
  Conversion/LRPToVector/LRPToVector.cpp
  Conversion/LRPToVector/MicroKernels.cpp
  Conversion/LRPToVector/Movement.cpp
  Conversion/LRPToVector/PackedKernel.cpp
  Conversion/LRPToVector/Pointwise.cpp
  Conversion/LRPToVector/Reductions.cpp
  Conversion/LRPToVector/ScanKernel.cpp
  Conversion/LRPToVector/SortKernel.cpp
  Conversion/LRPToVector/TopKernel.cpp
  Conversion/LRPToVector/Transcendental.cpp
  Conversion/LRPToVector/TransposingLoop.cpp
  Conversion/LRPToVector/UpdateKernels.cpp
  Conversion/MathToSleef/MathToSleef.cpp
  Conversion/RPToLRP/BufferizableOps.cpp
  Conversion/RPToLRP/Bufferizer.cpp
  Conversion/RPToLRP/GemmBias.cpp
  Conversion/RPToLRP/RPToLRP.cpp
  Conversion/RPToLRP/ShareBuffers.cpp
  Conversion/VectorToLLVM/VectorToLLVM.cpp
  LINK RPTransforms)

rp_add_library(RPImport
  Import/Accuracy.cpp
  Import/Booleans.cpp
  Import/Common.cpp
  Import/Export.cpp
  Import/ExportRounding.cpp
  Import/HLO.cpp
  Import/HLOAttributes.cpp
  Import/HLOGroups.cpp
  Import/HLOText.cpp
  Import/PrecisionModels.cpp
  Import/Replicas.cpp
  Import/Sharding.cpp
  Import/StableHLO.cpp
  Import/StableHLOChecks.cpp
  Import/ThinDialects.cpp
  Import/Widening.cpp
  LINK RPTransforms)

rp_add_library(RPPipelines Pipelines/Pipelines.cpp LINK RPConversion)

rp_add_library(RPExecution
  Execution/AheadOfTime.cpp
  Execution/Arguments.cpp
  Execution/Array.cpp
  Execution/ArrayNames.cpp
  Execution/Checks.cpp
  Execution/CodeGen.cpp
  Execution/Collectives.cpp
  Execution/Executable.cpp
  Execution/Files.cpp
  Execution/MemoryLimit.cpp
  Execution/Npy.cpp
  Execution/Npz.cpp
  Execution/Safetensors.cpp
  Execution/ShardIndex.cpp
  Execution/StoredArray.cpp
  Execution/Watchdog.cpp
  Execution/World.cpp
  LINK RPPipelines ${RP_OPENMP_LIBRARY} ${RP_ZIP_LIBRARY}
       # Only generated code calls SLEEF, and finds it in the process.
       -Wl,--push-state,--no-as-needed ${RP_SLEEF_LIBRARY} -Wl,--pop-state)
set_source_files_properties(Execution/Collectives.cpp PROPERTIES COMPILE_OPTIONS -fopenmp SKIP_PRECOMPILE_HEADERS ON)

rp_add_library(RPDistributed Distributed/Launch.cpp LINK RPExecution)
if(MPI_C_FOUND)
  target_sources(RPDistributed PRIVATE Distributed/Mpi.cpp)
  target_compile_definitions(RPDistributed PRIVATE RP_HAS_MPI OMPI_SKIP_MPICXX)
  target_include_directories(RPDistributed SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
  target_link_libraries(RPDistributed PRIVATE ${MPI_C_LIBRARIES})
endif()

rp_add_library(RPStudy
  Study/Experiment.cpp
  Study/HtmlReport.cpp
  Study/JsonReport.cpp
  Study/Presentation.cpp
  Study/Search.cpp
  Study/Sources.cpp
  Study/Study.cpp
  Study/TextReport.cpp
  Study/Verdict.cpp
  LINK RPExecution)

# MLIR's own C functions come as an archive only, so this library carries them.
find_library(RP_MLIR_CAPI_LIBRARY MLIRCAPIIR HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
add_library(RPCAPI SHARED CAPI/RP.cpp)
target_link_libraries(RPCAPI PRIVATE RPExecution RPImport "$<LINK_LIBRARY:WHOLE_ARCHIVE,${RP_MLIR_CAPI_LIBRARY}>")
target_include_directories(RPCAPI INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${RP_INSTALL_INCLUDEDIR}> ${MLIR_INCLUDE_DIRS})
install(TARGETS RPCAPI EXPORT RPTargets)
