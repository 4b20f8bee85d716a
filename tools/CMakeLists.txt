add_compile_definitions(RP_VERSION="${PROJECT_VERSION}")

rp_add_library(RPDriver common/Driver.cpp common/Flags.cpp LINK RPDistributed RPImport)

rp_add_tool(rp-compile rpCompileMain RPDriver)
rp_add_tool(rp-explain rpExplainMain RPDriver RPStudy)
rp_add_tool(rp-lsp-server rpLspServerMain RPPipelines)
rp_add_tool(rp-opt rpOptMain RPExecution RPImport)
rp_add_tool(rp-run rpRunMain RPDriver)
rp_add_tool(rp-sweep rpSweepMain RPDriver RPStudy)
rp_add_tool(rp-translate rpTranslateMain RPDriver)

add_library(RPPlugin MODULE plugin/Plugin.cpp)
set_target_properties(RPPlugin PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(RPPlugin PRIVATE RPPipelines)
install(TARGETS RPPlugin EXPORT RPTargets DESTINATION lib)
