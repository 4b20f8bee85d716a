# A library for each folder, in the order in which they may use each other.

# rp_add_folders(NAME FOLDER... [LINK LIBRARY...])
function(rp_add_folders name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  list(TRANSFORM ARG_UNPARSED_ARGUMENTS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_UNPARSED_ARGUMENTS})
  rp_add_library(${name} ${sources} LINK ${ARG_LINK})
endfunction()

rp_add_folders(RPFormats Formats)
rp_add_folders(RPSupport Support LINK RPFormats)

file(GLOB runtime CONFIGURE_DEPENDS Runtime/Cpu/*.cpp Runtime/Cuda/*.cpp)
rp_add_runtime_library(RPRuntime ${runtime} Runtime/Distributed/Collectives.cpp Runtime/Distributed/World.cpp)
target_compile_options(RPRuntime PRIVATE -O2)
rp_add_runtime_library(RPDistributed
  Runtime/Distributed/Launch.cpp Runtime/Distributed/Mpi.cpp Runtime/Distributed/OpenMpi.cpp)
target_link_libraries(RPDistributed PUBLIC RPRuntime)

rp_add_folders(RPArrays Arrays LINK RPRuntime RPSupport ${RP_ZIP_LIBRARY})
rp_add_folders(RPEmit Emit LINK RPFormats)
rp_add_folders(RPDialect Dialect/RP LINK RPEmit RPSupport)
# The generated code of the ops takes long, and seldom has to be compiled again.
set_source_files_properties(Dialect/RP/IR/RPDialect.cpp Dialect/RP/IR/RPOps.cpp PROPERTIES UNITY_GROUP Generated)
rp_add_folders(LRPDialect Dialect/LRP LINK RPDialect)
rp_add_folders(RPCodegen Codegen LINK RPDialect)
rp_add_folders(RPSites Sites LINK RPDialect)
rp_add_folders(RPTransforms Transforms LINK LRPDialect RPCodegen RPSites)
rp_add_folders(RPConversion Conversion LINK RPRuntime RPTransforms)
rp_add_folders(RPImport Import LINK RPTransforms)
rp_add_folders(RPPipelines Pipelines LINK RPConversion)

rp_add_folders(RPExecution Execution LINK RPArrays RPPipelines
  # Only generated code calls SLEEF, so the linker must be told to keep it.
  -Wl,--push-state,--no-as-needed ${RP_SLEEF_LIBRARY} -Wl,--pop-state)
# A program that joins other ranks does so to run executables on them.
target_link_libraries(RPDistributed INTERFACE RPExecution)

rp_add_folders(RPStudy Study Reports LINK RPExecution)
set_source_files_properties(Study/Core/Metrics/Statistics.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# MLIR's own C functions come as an archive only, so this library carries them.
find_library(RP_MLIR_CAPI_LIBRARY MLIRCAPIIR HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
add_library(RPCAPI SHARED CAPI/RP.cpp)
target_link_libraries(RPCAPI PRIVATE RPExecution RPImport "$<LINK_LIBRARY:WHOLE_ARCHIVE,${RP_MLIR_CAPI_LIBRARY}>")
target_include_directories(RPCAPI INTERFACE ${RP_INCLUDES} ${MLIR_INCLUDE_DIRS})
install(TARGETS RPCAPI EXPORT RPTargets)
