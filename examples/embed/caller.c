#include "harmonic.h"

#include <stdio.h>
#include <stdlib.h>

int main(void) {
  float sum = 0;
  void *arena = aligned_alloc(64, HARMONIC_ARENA_BYTES);
  harmonic(&sum, arena);
  free(arena);
  printf("%g\n", sum);
  return 0;
}
