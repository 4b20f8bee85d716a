// Prints the median milliseconds of a bare MPI_Allreduce that sums as many
// floats as the argument says.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int count = argc > 1 ? std::stoi(argv[1]) : 1, rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::vector<float> values(count, 1), sums(count);
  std::array<double, 31> times{};
  for (double &time : times) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_Allreduce(values.data(), sums.data(), count, MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    time = MPI_Wtime() - start;
  }
  std::ranges::sort(times);
  if (rank == 0)
    std::printf("%f\n", 1e3 * times[times.size() / 2]);
  MPI_Finalize();
}
