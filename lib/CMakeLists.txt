rp_add_library(RPFormats Formats/Format.cpp Formats/Grid.cpp)
rp_add_library(RPEmit Emit/Emitter.cpp Emit/Encoding.cpp Emit/Rounding.cpp LINK RPFormats)

rp_add_library(RPDialect
  Dialect/RP/Building.cpp
  Dialect/RP/Check.cpp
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
  LINK RPEmit)
rp_add_library(LRPDialect
  Dialect/LRP/LRPDialect.cpp Dialect/LRP/LRPOps.cpp Dialect/LRP/Twins.cpp
  LINK RPDialect)

rp_add_library(RPTransforms
  Transforms/AssignBuffers.cpp
  Transforms/Cost.cpp
  Transforms/ExpandBlockFormats.cpp
  Transforms/ExpandPrecision.cpp
  Transforms/Fuse.cpp
  Transforms/Graph.cpp
  Transforms/Inline.cpp
  Transforms/KernelKinds.cpp
  Transforms/Round.cpp
  Transforms/SeedRoundings.cpp
  Transforms/Simplify.cpp
  Transforms/Sites.cpp
  LINK LRPDialect)

rp_add_library(RPConversion
  Conversion/Target.cpp
  Conversion/LRPToVector/AccessPatterns.cpp
  Conversion/LRPToVector/Blocking.cpp
  Conversion/LRPToVector/Complex.cpp
  Conversion/LRPToVector/Contraction.cpp
  Conversion/LRPToVector/Element.cpp
  Conversion/LRPToVector/Evaluator.cpp
  Conversion/LRPToVector/Index.cpp
  Conversion/LRPToVector/Kernel.cpp
  Conversion/LRPToVector/LoopKernels.cpp
  Conversion/LRPToVector/Lowering.cpp
  Conversion/LRPToVector/LRPToVector.cpp
  Conversion/LRPToVector/MicroKernels.cpp
  Conversion/LRPToVector/Movement.cpp
  Conversion/LRPToVector/PackedKernel.cpp
  Conversion/LRPToVector/Pointwise.cpp
  Conversion/LRPToVector/Reductions.cpp
  Conversion/LRPToVector/SortKernel.cpp
  Conversion/LRPToVector/Transcendental.cpp
  Conversion/LRPToVector/UpdateKernels.cpp
  Conversion/MathToSleef/MathToSleef.cpp
  Conversion/RPToLRP/GemmBias.cpp
  Conversion/RPToLRP/RPToLRP.cpp
  Conversion/RPToLRP/ShareBuffers.cpp
  Conversion/VectorToLLVM/VectorToLLVM.cpp
  LINK RPTransforms)

rp_add_library(RPImport
  Import/Common.cpp
  Import/Export.cpp
  Import/ExportRounding.cpp
  Import/HLO.cpp
  Import/HLOAttributes.cpp
  Import/HLOText.cpp
  Import/StableHLO.cpp
  Import/ThinDialects.cpp
  LINK RPTransforms)

rp_add_library(RPPipelines Pipelines/Pipelines.cpp LINK RPConversion)

rp_add_library(RPExecution
  Execution/AheadOfTime.cpp
  Execution/Array.cpp
  Execution/Checks.cpp
  Execution/CodeGen.cpp
  Execution/Executable.cpp
  Execution/Files.cpp
  Execution/Npy.cpp
  LINK RPPipelines ${RP_OPENMP_LIBRARY}
       # Only generated code calls SLEEF, and finds it in the process.
       -Wl,--push-state,--no-as-needed ${RP_SLEEF_LIBRARY} -Wl,--pop-state)

rp_add_library(RPStudy
  Study/Experiment.cpp
  Study/HtmlReport.cpp
  Study/JsonReport.cpp
  Study/Presentation.cpp
  Study/Search.cpp
  Study/Study.cpp
  Study/TextReport.cpp
  Study/Verdict.cpp
  LINK RPExecution)
