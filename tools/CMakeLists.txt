rp_add_library(RPDriver common/Driver.cpp LINK RPExecution RPImport)

rp_add_tool(rp-opt RPPipelines)
rp_add_tool(rp-run RPDriver)
rp_add_tool(rp-sweep RPDriver RPStudy)
rp_add_tool(rp-translate RPDriver)
