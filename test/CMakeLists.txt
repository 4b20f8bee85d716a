find_package(GTest REQUIRED)
add_executable(rp-unit-tests
  unit/BFloat16Test.cpp unit/BuildersTest.cpp unit/FormatTest.cpp unit/RoundingTest.cpp unit/ThreadsTest.cpp)
target_link_libraries(rp-unit-tests PRIVATE RPExecution RPImport GTest::gtest_main)
rp_use_precompiled(rp-unit-tests)
add_executable(rp-capi-tests unit/CAPITest.cpp)
target_link_libraries(rp-capi-tests PRIVATE RPCAPI GTest::gtest_main)

# The examples are built against the installed package by tests. This gives
# clang-tidy their flags.
add_library(RPExamples OBJECT EXCLUDE_FROM_ALL ../examples/embed/embed.cpp ../examples/host/host.cpp)
target_include_directories(RPExamples PRIVATE ../examples/host/include)
target_link_libraries(RPExamples PRIVATE RPExecution)

# With this folder in LD_LIBRARY_PATH, --device=cuda runs its PTX on the host.
add_library(rp-cuda-emulator SHARED
  cuda/Arithmetic.cpp cuda/Driver.cpp cuda/Launch.cpp cuda/Memory.cpp cuda/Parser.cpp cuda/TensorCores.cpp)
set_target_properties(rp-cuda-emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY cuda)
target_compile_options(rp-cuda-emulator PRIVATE -O2 -Wall -ffp-contract=off)

add_subdirectory(fuzz)

find_program(RP_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
# conda-forge keeps FileCheck and `not` apart from LLVM's other tools.
find_path(RP_FILECHECK_DIR FileCheck HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_custom_target(check-rp
  COMMAND ${RP_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR} --xunit-xml-output=${PROJECT_BINARY_DIR}/lit.xml
  DEPENDS RPCAPI RPPlugin RPStudy rp-tools USES_TERMINAL)
add_custom_target(check-rp-unit
  COMMAND rp-unit-tests --gtest_brief=1 --gtest_output=xml:${PROJECT_BINARY_DIR}/unit.xml
  COMMAND rp-capi-tests --gtest_brief=1 --gtest_output=xml:${PROJECT_BINARY_DIR}/capi.xml USES_TERMINAL)
add_custom_target(check-rp-exhaustive
  COMMAND rp-unit-tests --gtest_also_run_disabled_tests --gtest_filter=Exhaustive.* USES_TERMINAL)
