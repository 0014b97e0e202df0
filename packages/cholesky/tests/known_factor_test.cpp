// The library as a C++ program uses it, on a factor that can be checked by hand.
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "cholesky.h"

#ifdef ON_DEVICE
#include "vendor.hpp"
#endif

#define EXPECT(condition)                                                                \
  if (!(condition)) {                                                                    \
    std::fprintf(stderr, "line %d: expected %s\nlast error: %s\n", __LINE__, #condition, \
                 cholesky_last_error());                                                 \
    std::exit(EXIT_FAILURE);                                                             \
  }

using Pair = double[2][9];

static cholesky_status factor(cholesky_solver* solver, Pair& matrices, int32_t* minors) {
#ifdef ON_DEVICE
  void* device = nullptr;
  EXPECT(GPU(Malloc)(&device, sizeof(Pair)) == GPU(Success));
  EXPECT(GPU(Memcpy)(device, matrices, sizeof(Pair), GPU(MemcpyHostToDevice)) == GPU(Success));
  const auto status =
      cholesky_factor_f64(solver, static_cast<double*>(device), 3, 2, minors, nullptr);
  EXPECT(GPU(Memcpy)(matrices, device, sizeof(Pair), GPU(MemcpyDeviceToHost)) == GPU(Success));
  EXPECT(GPU(Free)(device) == GPU(Success));
  return status;
#else
  return cholesky_factor_f64(solver, matrices[0], 3, 2, minors, nullptr);
#endif
}

int main() {
  Pair matrices = {{4, 2, -6, 2, 10, 9, -6, 9, 50}, {1, 2, 0, 2, 1, 0, 0, 0, 1}};
  const double expected[] = {2, 0, 0, 1, 3, 0, -3, 4, 5};
  int32_t minors[] = {-1, -1};
  cholesky_solver* solver = nullptr;
  EXPECT(cholesky_solver_create(&solver) == CHOLESKY_OK);
  EXPECT(factor(solver, matrices, minors) == CHOLESKY_NOT_POSITIVE_DEFINITE);
  cholesky_solver_destroy(solver);
  EXPECT(minors[0] == 0 && minors[1] == 2);
  for (int i = 0; i < 9; ++i) EXPECT(std::fabs(matrices[0][i] - expected[i]) < 1e-14);
}
