# rp_link_mlir_statically(NAME) gives a program or a shared library a private copy of the parts of MLIR and LLVM that it uses.

# LLVM's backends for the machines that rp generates code for.
set(RP_BACKENDS AArch64 NVPTX X86)

# The archives are named as files, because their CMake targets bring in the shared LLVM and libraries such as z3.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
set(RP_HAS_ARCHIVES OFF)
if(EXISTS ${LLVM_LIBRARY_DIR}/libMLIRIR.a AND EXISTS ${LLVM_LIBRARY_DIR}/libLLVMCore.a)
  set(RP_HAS_ARCHIVES ON)
endif()
add_library(RPStaticMLIR INTERFACE)
target_link_libraries(RPStaticMLIR INTERFACE -Wl,--start-group ${archives} -Wl,--end-group z zstd)
# Every library of rp's depends on RPRuntimeOptions, so the archives come after them all.
target_link_libraries(RPRuntimeOptions INTERFACE $<BUILD_INTERFACE:$<$<NOT:${RP_SHARES_MLIR}>:RPStaticMLIR>>)

function(rp_link_mlir_statically name)
  set_target_properties(${name} PROPERTIES RP_STATIC_MLIR ON)
  target_link_options(${name} PRIVATE LINKER:--as-needed,--gc-sections,-O2)

  # Some of MLIR's passes initialize other backends. Empty functions keep those out, and such a pass then says that
  # LLVM lacks its target.
  set(functions "")
  foreach(backend ${LLVM_TARGETS_TO_BUILD})
    if(NOT backend IN_LIST RP_BACKENDS)
      foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
        string(APPEND functions "void LLVMInitialize${backend}${part}(void) {}\n")
      endforeach()
    endif()
  endforeach()
  file(CONFIGURE OUTPUT OtherBackends.c CONTENT "${functions}")
  target_sources(${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/OtherBackends.c)
endfunction()
