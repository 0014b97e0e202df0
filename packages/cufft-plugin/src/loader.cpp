#include "loader.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <variant>
#include <vector>

#include "error.hpp"

namespace cufft_plugin {
namespace {

constexpr char kOverride[] = "CUFFT_PLUGIN_LIBRARY";

struct CloseLibrary {
  void operator()(void* library) const { dlclose(library); }
};
using Library = std::unique_ptr<void, CloseLibrary>;

std::vector<std::string> candidate_names() {
  std::vector<std::string> names;
  const auto add = [&names](const std::string& name) {
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  };
  // A set-uid program must not load a file of its caller's choosing.
  if (const char* chosen = secure_getenv(kOverride); chosen && *chosen) add(chosen);
  for (int major : {FFT_SONAME_NUMBERS}) add("lib" FFT_PREFIX ".so." + std::to_string(major));
  add("lib" FFT_PREFIX ".so");
  return names;
}

Error unavailable(const std::string& cause) {
  return Error(CUFFT_PLUGIN_LIBRARY_UNAVAILABLE,
               cause + "\nput " FFT_LIBRARY "'s folder on LD_LIBRARY_PATH, or name its file in " +
                   kOverride);
}

Library open_first_candidate() {
  std::string attempts = "cannot load " FFT_LIBRARY "; tried:";
  for (const std::string& name : candidate_names()) {
    if (Library library{dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)}) return library;
    const std::string reason = dlerror();
    attempts += "\n  " + name + ": " + reason;
  }
  throw unavailable(attempts);
}

Cufft bind(Library library) {
  link_map* loaded = nullptr;
  if (dlinfo(library.get(), RTLD_DI_LINKMAP, &loaded) != 0) throw unavailable(dlerror());
  Cufft api{loaded->l_name};
  const auto find = [&](const char* name) {
    if (void* address = dlsym(library.get(), name)) return address;
    throw unavailable(api.path + " lacks the symbol " + name);
  };
#define CUFFT_PLUGIN_BIND(name) \
  api.name = reinterpret_cast<decltype(api.name)>(find(FFT_PREFIX #name));
  CUFFT_PLUGIN_ENTRY_POINTS(CUFFT_PLUGIN_BIND)
#undef CUFFT_PLUGIN_BIND
  library.release();
  return api;
}

std::variant<Cufft, Error> load() {
  try {
    return bind(open_first_candidate());
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace

const Cufft& cufft() {
  // Never freed or unloaded: the caller's static objects may destroy plans after ours are gone.
  static const auto* const outcome = new auto(load());
  if (const Error* error = std::get_if<Error>(outcome)) throw *error;
  return std::get<Cufft>(*outcome);
}

}  // namespace cufft_plugin
