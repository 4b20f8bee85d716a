add_compile_definitions(RP_VERSION="${PROJECT_VERSION}")

rp_add_library(RPDriver common/Driver.cpp common/Flags.cpp LINK RPDistributed RPImport)

rp_add_tool(rp-compile rpCompileMain RPDriver)
rp_add_tool(rp-explain rpExplainMain RPDriver RPStudy)
rp_add_tool(rp-lsp-server rpLspServerMain RPPipelines)
rp_add_tool(rp-opt rpOptMain RPExecution RPImport)
rp_add_tool(rp-run rpRunMain RPDriver)
rp_add_tool(rp-sweep rpSweepMain RPDriver RPStudy)
rp_add_tool(rp-translate rpTranslateMain RPDriver)

# Binding the shared libraries' symbols takes longer than compiling a small program.
option(RP_STATIC_TOOLS "Link MLIR and LLVM into the tools that run programs" ${RP_HAS_ARCHIVES})
if(RP_STATIC_TOOLS)
  foreach(tool rp-explain rp-run rp-sweep)
    rp_link_mlir_statically(${tool})
  endforeach()
endif()

add_library(RPPlugin MODULE plugin/Plugin.cpp)
set_target_properties(RPPlugin PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(RPPlugin PRIVATE RPPipelines)
install(TARGETS RPPlugin EXPORT RPTargets DESTINATION lib)
