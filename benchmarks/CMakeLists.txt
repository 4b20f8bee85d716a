add_executable(rp-probe probe.cpp)
target_compile_options(rp-probe PRIVATE -O3 -march=native -fopenmp)
target_link_libraries(rp-probe PRIVATE ${RP_OPENMP_LIBRARY})
