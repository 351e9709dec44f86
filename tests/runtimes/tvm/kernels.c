/* Kernels in the calling convention of TVM 0.8 to 0.19. Like those of its C target, they check nothing. */
#include <stdint.h>
#include <unistd.h>

typedef struct {
  void* data;
  int32_t device[2], rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} Tensor;
typedef struct { void* barrier; int32_t tasks; } Group;

void TVMAPISetLastError(const char*);
int TVMBackendGetFuncFromEnv(void*, const char*, void**);
int TVMFuncCall(void*, int64_t*, int*, int, int64_t*, int*);
int TVMBackendParallelLaunch(int (*)(int, Group*, void*), void*, int);

#define KERNEL(name) int name(Tensor** t, int* codes, int count, int64_t* result, int* result_code, void* resource)
#define FLOATS(n) ((float*)t[n]->data)
#define INTS(n) ((int32_t*)t[n]->data)

static int64_t size(Tensor* tensor) {
  int64_t size = 1;
  for (int axis = 0; axis < tensor->rank; axis++) size *= tensor->shape[axis];
  return size;
}

KERNEL(add) {
  for (int64_t i = 0; i < size(t[2]); i++) FLOATS(2)[i] = FLOATS(0)[i] + FLOATS(1)[i];
  return 0;
}

/* Pauses, so that runs overlap. */
KERNEL(slow_add) {
  usleep(2000);
  return add(t, codes, count, result, result_code, resource);
}

/* Reports each input's rank, misalignment and address. */
KERNEL(inspect) {
  int64_t* out = t[count - 1]->data;
  for (int i = 0; i < count - 1; i++) {
    *out++ = t[i]->rank;
    *out++ = (uintptr_t)t[i]->data % 128;
    *out++ = (intptr_t)t[i]->data;
  }
  return 0;
}

/* Task N writes the number of tasks to element N. The last fails if the input is negative. */
static int task(int number, Group* group, void* data) {
  Tensor** t = data;
  if (FLOATS(0)[0] < 0 && number == group->tasks - 1) {
    TVMAPISetLastError("the input is negative");
    return -1;
  }
  INTS(1)[number] = group->tasks;
  return 0;
}

KERNEL(parallel) { return TVMBackendParallelLaunch(task, t, 0); }

/* Like TVM's unique and non-maximum suppression, it writes only as much of its output as it finds. */
KERNEL(positives) {
  float* out = FLOATS(1);
  for (int64_t i = 0; i < size(t[0]); i++)
    if (FLOATS(0)[i] > 0) *out++ = FLOATS(0)[i];
  return 0;
}

KERNEL(crash_if_negative) {
  if (FLOATS(0)[0] < 0) __builtin_trap();
  FLOATS(1)[0] = FLOATS(0)[0];
  return 0;
}

/* Calls back with the kernel's tensors, then with `extra` values of these type codes. */
static int call_back(const char* name, Tensor** t, int count, int extra, int64_t* values, int* codes) {
  int64_t all[8], result;
  int all_codes[8], result_code;
  void* function;
  for (int i = 0; i < count; i++) all[i] = (intptr_t)t[i], all_codes[i] = 7;
  for (int i = 0; i < extra; i++) all[count + i] = values[i], all_codes[count + i] = codes[i];
  if (TVMBackendGetFuncFromEnv(0, name, &function)) return -1;
  return TVMFuncCall(function, all, all_codes, count + extra, &result, &result_code);
}

/* Each goes along axis 1, descending. From TVM 0.18 that flag has the type code of a bool, 15. */
KERNEL(sort) { return call_back("tvm.contrib.sort.sort", t, count, 2, (int64_t[]){1, 0}, (int[]){0, 0}); }
KERNEL(argsort) { return call_back("tvm.contrib.sort.argsort", t, count, 2, (int64_t[]){1, 0}, (int[]){0, 15}); }
KERNEL(argsort_nms) { return call_back("tvm.contrib.sort.argsort_nms", t, count, 2, (int64_t[]){1, 0}, (int[]){0, 0}); }
KERNEL(top_two) {
  int64_t values[] = {2, 1, (intptr_t) "both", 0};
  return call_back("tvm.contrib.sort.topk", t, count, 4, values, (int[]){0, 0, 11, 0});
}
