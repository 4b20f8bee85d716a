# A library for each folder, in the order in which they may use each other.

# rp_add_folders(NAME FOLDER... [LINK LIBRARY...])
function(rp_add_folders name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  list(TRANSFORM ARG_UNPARSED_ARGUMENTS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_UNPARSED_ARGUMENTS})
  rp_add_library(${name} ${sources} LINK ${ARG_LINK})
endfunction()

rp_add_folders(RPSupport Support)
rp_add_folders(RPFormats Formats)
rp_add_folders(RPEmit Emit LINK RPFormats)
rp_add_folders(RPDialect Dialect/RP LINK RPEmit RPSupport)
rp_add_folders(LRPDialect Dialect/LRP LINK RPDialect)
rp_add_folders(RPElements Elements LINK RPDialect)
rp_add_folders(RPEvaluation Evaluation LINK RPElements)
rp_add_folders(RPTransforms Transforms LINK LRPDialect RPEvaluation)
rp_add_folders(RPConversion Conversion LINK RPTransforms)
rp_add_folders(RPImport Import LINK RPTransforms)
rp_add_folders(RPPipelines Pipelines LINK RPConversion)
rp_add_folders(RPArrays Arrays LINK LRPDialect ${RP_ZIP_LIBRARY})

# MPI is in RPDistributed alone, so that what runs in one process does not load it.
rp_add_library(RPRanks Distributed/Collectives.cpp Distributed/Threads.cpp Distributed/World.cpp
  LINK RPArrays RPConversion)

rp_add_folders(RPExecution Execution LINK RPPipelines RPRanks
  # Only generated code calls these, and finds them in the process. OpenMP is for what a host runs through the pipelines.
  -Wl,--push-state,--no-as-needed ${RP_SLEEF_LIBRARY} ${RP_OPENMP_LIBRARY} -Wl,--pop-state)
set_source_files_properties(Execution/Bf16Operands.cpp Execution/ByteOperands.cpp Execution/Multiply.cpp
  Execution/PlainDots.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

rp_add_library(RPDistributed Distributed/Launch.cpp LINK RPExecution)
if(MPI_C_FOUND)
  target_sources(RPDistributed PRIVATE Distributed/Mpi.cpp)
  target_compile_definitions(RPDistributed PRIVATE RP_HAS_MPI OMPI_SKIP_MPICXX)
  target_include_directories(RPDistributed SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
  target_link_libraries(RPDistributed PRIVATE ${MPI_C_LIBRARIES})
endif()

rp_add_folders(RPStudy Study Reports LINK RPExecution)
set_source_files_properties(Study/Core/Metrics/Statistics.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# MLIR's own C functions come as an archive only, so this library carries them.
find_library(RP_MLIR_CAPI_LIBRARY MLIRCAPIIR HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
add_library(RPCAPI SHARED CAPI/RP.cpp)
target_link_libraries(RPCAPI PRIVATE RPExecution RPImport "$<LINK_LIBRARY:WHOLE_ARCHIVE,${RP_MLIR_CAPI_LIBRARY}>")
target_include_directories(RPCAPI INTERFACE ${RP_INCLUDES} ${MLIR_INCLUDE_DIRS})
install(TARGETS RPCAPI EXPORT RPTargets)
