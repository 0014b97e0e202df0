#include "cufft_plugin.h"
#include "error.hpp"
#include "plan.hpp"

using cufft_plugin::guarded;
using cufft_plugin::require;

struct cufft_plugin_plan : cufft_plugin::Plan {
  using Plan::Plan;
};

cufft_plugin_status cufft_plugin_plan_create(const cufft_plugin_transform* transform,
                                             cufft_plugin_plan** plan) {
  return guarded([&] {
    require(transform && plan, "transform and plan must not be null");
    *plan = nullptr;
    *plan = new cufft_plugin_plan(*transform);
  });
}

void cufft_plugin_plan_destroy(cufft_plugin_plan* plan) { delete plan; }

cufft_plugin_status cufft_plugin_workspace_size(const cufft_plugin_plan* plan, size_t* bytes) {
  return guarded([&] {
    require(plan && bytes, "plan and bytes must not be null");
    *bytes = plan->workspace_bytes();
  });
}

cufft_plugin_status cufft_plugin_execute(cufft_plugin_plan* plan, int32_t direction, double scale,
                                         const void* input, void* output, void* workspace,
                                         size_t workspace_bytes, void* stream) {
  return guarded([&] {
    require(plan, "plan must not be null");
    plan->execute({direction, scale, input, output, workspace, workspace_bytes,
                   static_cast<cufft_plugin::Stream>(stream)});
  });
}

cufft_plugin_status cufft_plugin_library_path(const char** path) {
  return guarded([&] {
    require(path, "path must not be null");
    *path = cufft_plugin::cufft().path.c_str();
  });
}

const char* cufft_plugin_last_error(void) { return cufft_plugin::last_error.c_str(); }
