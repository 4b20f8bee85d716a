cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES C CXX)

find_package(RP REQUIRED CONFIG)

# A small compiler of its own, which mixes rp ops with upstream's.
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE RP::RPPipelines MLIRExecutionEngineShared)

# A C program that compiles at run time.
add_executable(jit jit.c)
target_link_libraries(jit PRIVATE RP::RPCAPI)

# A C program that calls a compiled model, and links nothing of MLIR.
add_custom_command(OUTPUT harmonic.o harmonic.h
  COMMAND RP::rp-compile ${PROJECT_SOURCE_DIR}/../harmonic.mlir --round=bf16 --round-at=existing -o harmonic.o
  DEPENDS ../harmonic.mlir)
add_executable(caller caller.c harmonic.o)
target_include_directories(caller PRIVATE ${PROJECT_BINARY_DIR})
target_link_directories(caller PRIVATE ${LLVM_LIBRARY_DIR})
target_link_libraries(caller PRIVATE omp sleef m)
