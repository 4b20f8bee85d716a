rp_add_library(RPDriver common/Driver.cpp common/Flags.cpp LINK RPDistributed RPImport)

rp_add_tool(rp-compile RPDriver)
rp_add_tool(rp-opt RPExecution RPImport)
rp_add_tool(rp-run RPDriver)
rp_add_tool(rp-sweep RPDriver RPStudy)
rp_add_tool(rp-translate RPDriver)

add_library(RPPlugin MODULE plugin/Plugin.cpp)
set_target_properties(RPPlugin PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_definitions(RPPlugin PRIVATE RP_VERSION="${PROJECT_VERSION}")
target_link_libraries(RPPlugin PRIVATE RPPipelines)
install(TARGETS RPPlugin EXPORT RPTargets DESTINATION lib)
