add_executable(rp-probe probe.cpp)
target_compile_options(rp-probe PRIVATE -O3 -march=native -fopenmp)
target_link_libraries(rp-probe PRIVATE ${RP_OPENMP_LIBRARY})

if(MPI_C_FOUND)
  add_executable(rp-bare-allreduce allreduce.cpp)
  target_compile_definitions(rp-bare-allreduce PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(rp-bare-allreduce PRIVATE MPI::MPI_C)
endif()
