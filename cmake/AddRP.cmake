# Settings that every rp target shares.

# Headers include each other as rp/..., which is where they are installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/headers)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/headers/rp SYMBOLIC)
set(RP_INCLUDES $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/headers> $<INSTALL_INTERFACE:include>)

# A target links the shared LLVM and MLIR, unless it asks for their archives with `rp_link_mlir_statically`.
set(RP_SHARES_MLIR "$<NOT:$<BOOL:$<TARGET_PROPERTY:RP_STATIC_MLIR>>>")

# RPRuntimeOptions is for code that uses LLVM's support library alone, and RPOptions adds MLIR.
add_library(RPRuntimeOptions INTERFACE)
target_include_directories(RPRuntimeOptions INTERFACE ${RP_INCLUDES})
target_include_directories(RPRuntimeOptions SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_compile_options(RPRuntimeOptions INTERFACE
  "$<BUILD_INTERFACE:-Wall;$<$<NOT:$<BOOL:$<TARGET_PROPERTY:RP_THROWS>>>:-fno-exceptions>;-ffp-contract=off;-fvisibility-inlines-hidden>")
# The headers need C++17. A host that names no standard gets rp's own.
target_compile_features(RPRuntimeOptions INTERFACE
  "$<IF:$<BOOL:$<TARGET_PROPERTY:CXX_STANDARD>>,cxx_std_17,cxx_std_20>")
target_link_libraries(RPRuntimeOptions INTERFACE $<${RP_SHARES_MLIR}:LLVM> dl pthread)

add_library(RPOptions INTERFACE)
target_include_directories(RPOptions SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/generated> ${MLIR_INCLUDE_DIRS})
target_link_libraries(RPOptions INTERFACE $<${RP_SHARES_MLIR}:MLIR> RPRuntimeOptions)
install(TARGETS RPOptions RPRuntimeOptions EXPORT RPTargets)

# The headers of MLIR and of the generated ops take most of a source file's compile time, so they are parsed once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(RPPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(RPPrecompiled PRIVATE RPOptions)
target_precompile_headers(RPPrecompiled PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/MemRef/IR/MemRef.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>
  <llvm/ADT/TypeSwitch.h>
  <llvm/Support/FormatVariadic.h>
  <rp/Dialect/LRP/LRPOps.h>)
add_dependencies(RPPrecompiled rp-generated)

# Lets a program start from those headers too. They were compiled as a library's, with -fPIC.
function(rp_use_precompiled name)
  target_compile_options(${name} PRIVATE -fPIC)
  target_precompile_headers(${name} REUSE_FROM RPPrecompiled)
endfunction()

# The sources of a folder use the same templates, so they are compiled as one file, which instantiates those once.
function(rp_compile_by_folder name)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_target_property(sources ${name} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  # This target is never built. It gives clangd and clang-tidy the flags of each source.
  add_library(${name}-sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name}-sources PRIVATE ${name})
  get_target_property(precompiled ${name} PRECOMPILE_HEADERS_REUSE_FROM)
  if(precompiled)
    target_precompile_headers(${name}-sources REUSE_FROM ${precompiled})
  endif()
endfunction()

# rp_add_library(NAME SOURCE... [LINK LIBRARY...])
function(rp_add_library name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC RPOptions ${ARG_LINK})
  target_precompile_headers(${name} REUSE_FROM RPPrecompiled)
  add_dependencies(${name} rp-generated)
  rp_compile_by_folder(${name})
  install(TARGETS ${name} EXPORT RPTargets)
endfunction()

# rp_add_runtime_library(NAME SOURCE...) adds a library that needs nothing of MLIR.
function(rp_add_runtime_library name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC RPRuntimeOptions)
  rp_compile_by_folder(${name})
  install(TARGETS ${name} EXPORT RPTargets)
endfunction()

# rp_add_tool(NAME FUNCTION LIBRARY...) builds the sources in tools/NAME into a program that starts at FUNCTION, as part of
# the target rp-tools. The Python module holds the same code.
add_custom_target(rp-tools)
function(rp_add_tool name function)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(${name}-code OBJECT ${sources})
  target_link_libraries(${name}-code PUBLIC ${ARGN})
  rp_use_precompiled(${name}-code)
  set_property(GLOBAL APPEND PROPERTY RP_TOOL_CODE ${name}-code)

  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}-code)
  target_link_options(${name} PRIVATE LINKER:--defsym=main=${function})
  add_dependencies(rp-tools ${name})
  install(TARGETS ${name} EXPORT RPTargets)
endfunction()

find_program(RP_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

# rp_tablegen(OUTPUT INPUT FLAG...) appends the generated file to RP_GENERATED.
function(rp_tablegen output input)
  set(path ${RP_GENERATED_DIR}/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND ${RP_TBLGEN} ${ARGN} ${includes} -I${PROJECT_BINARY_DIR}/headers
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${input} DEPFILE ${path}.d VERBATIM)
  set(RP_GENERATED ${RP_GENERATED} ${path} PARENT_SCOPE)
endfunction()
