/* Batched Cholesky factorization, with one interface on cuSOLVER, hipSOLVER and the CPU. */
#ifndef CHOLESKY_H
#define CHOLESKY_H

#include <stdint.h>

#define CHOLESKY_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CHOLESKY_OK = 0,
  CHOLESKY_INVALID_ARGUMENT = 1,
  CHOLESKY_NOT_POSITIVE_DEFINITE = 2,
  CHOLESKY_DEVICE_ERROR = 3,
  CHOLESKY_HOST_ERROR = 4
} cholesky_status;

/* Keeps handles and scratch memory between calls. It belongs to the device that was current when
 * it was created, and serves one thread at a time. */
typedef struct cholesky_solver cholesky_solver;

CHOLESKY_API cholesky_status cholesky_solver_create(cholesky_solver** solver);

/* Accepts NULL. */
CHOLESKY_API void cholesky_solver_destroy(cholesky_solver* solver);

/* Replaces each of `batch` dense, row-major n x n matrices A with the lower-triangular L for which
 * A = L L^T. Only A's lower triangle is read; L's upper triangle is zero.
 *
 * In a GPU build, `matrices` is device memory, the work is queued on `stream` (the vendor's),
 * and the call waits for it. In a CPU build, `matrices` is host memory and `stream` is ignored.
 *
 * `minors` is NULL, or host memory for `batch` numbers: 0 where the matrix was factored, else the
 * order (from 1) of its first leading minor that is not positive definite, or not finite. Such a
 * matrix is left with unspecified values, the others are still factored, the status is
 * CHOLESKY_NOT_POSITIVE_DEFINITE, and the message names the first by batch index (from 0). */
CHOLESKY_API cholesky_status cholesky_factor_f32(cholesky_solver* solver, float* matrices,
                                                 int32_t n, int32_t batch, int32_t* minors,
                                                 void* stream);
CHOLESKY_API cholesky_status cholesky_factor_f64(cholesky_solver* solver, double* matrices,
                                                 int32_t n, int32_t batch, int32_t* minors,
                                                 void* stream);

/* Describes this thread's latest failure. The text lasts until its next one. */
CHOLESKY_API const char* cholesky_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
