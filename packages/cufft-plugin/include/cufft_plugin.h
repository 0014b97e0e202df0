/* Batched FFTs on the caller's stream and workspace. cuFFT is loaded on first use, not linked. */
#ifndef CUFFT_PLUGIN_H
#define CUFFT_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#define CUFFT_PLUGIN_API __attribute__((visibility("default")))
#define CUFFT_PLUGIN_MAX_RANK 3
#define CUFFT_PLUGIN_WORKSPACE_ALIGNMENT 256

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CUFFT_PLUGIN_OK = 0,
  CUFFT_PLUGIN_INVALID_ARGUMENT = 1,
  CUFFT_PLUGIN_LIBRARY_UNAVAILABLE = 2,
  CUFFT_PLUGIN_WORKSPACE_TOO_SMALL = 3,
  CUFFT_PLUGIN_DEVICE_ERROR = 4,
  CUFFT_PLUGIN_HOST_ERROR = 5
} cufft_plugin_status;

enum { CUFFT_PLUGIN_C2C = 0, CUFFT_PLUGIN_R2C = 1, CUFFT_PLUGIN_C2R = 2 };
enum { CUFFT_PLUGIN_HALF = 0, CUFFT_PLUGIN_SINGLE = 1, CUFFT_PLUGIN_DOUBLE = 2 };
enum { CUFFT_PLUGIN_FORWARD = 0, CUFFT_PLUGIN_INVERSE = 1 };

/* Data is dense and row-major, with the batch outermost and complex numbers interleaved. On the
 * complex side of R2C and C2R, the last axis holds size / 2 + 1 numbers. */
typedef struct {
  int32_t kind;
  int32_t precision; /* half takes only sizes that are powers of two */
  int32_t rank;
  int64_t sizes[CUFFT_PLUGIN_MAX_RANK]; /* of the signal, outermost first; `rank` are read */
  int64_t batch;
} cufft_plugin_transform;

typedef struct cufft_plugin_plan cufft_plugin_plan;

/* The plan belongs to the current device. */
CUFFT_PLUGIN_API cufft_plugin_status
cufft_plugin_plan_create(const cufft_plugin_transform* transform, cufft_plugin_plan** plan);

/* Accepts NULL. The plan's queued transforms must have finished. */
CUFFT_PLUGIN_API void cufft_plugin_plan_destroy(cufft_plugin_plan* plan);

CUFFT_PLUGIN_API cufft_plugin_status cufft_plugin_workspace_size(const cufft_plugin_plan* plan,
                                                                 size_t* bytes);

/* Queues output = scale * transform(input) on `stream` (the vendor's), and does not wait.
 * R2C is forward and C2R inverse. C2C may run in place; otherwise the input is left unchanged.
 * Threads and streams may share a plan, if each transform in flight has its own workspace. */
CUFFT_PLUGIN_API cufft_plugin_status cufft_plugin_execute(cufft_plugin_plan* plan,
                                                          int32_t direction, double scale,
                                                          const void* input, void* output,
                                                          void* workspace, size_t workspace_bytes,
                                                          void* stream);

/* Loads cuFFT if need be, and gives the file it came from. The text lasts until the process ends.
 * The environment variable CUFFT_PLUGIN_LIBRARY names a file to try before all others. */
CUFFT_PLUGIN_API cufft_plugin_status cufft_plugin_library_path(const char** path);

/* Describes this thread's latest failure. The text lasts until its next one. */
CUFFT_PLUGIN_API const char* cufft_plugin_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
