# A header that a release had keeps its path, as one that includes those that now hold its names.

function(rp_moved_header old)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"rp/\\1\"\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${RP_GENERATED_DIR}/${old} CONTENT "${text}")
endfunction()

rp_moved_header(Dialect/RP/Errors.h Support/Diagnostics.h)
rp_moved_header(Execution/Array.h Arrays/Array.h)
rp_moved_header(Execution/Files.h Arrays/Files.h)
rp_moved_header(Execution/Npy.h Arrays/Npy.h Execution/Arguments.h)
rp_moved_header(Execution/World.h Distributed/World.h)
rp_moved_header(Study/Reports.h Reports/Reports.h)
