// Usage: loader-test SCENARIO FAKE_CUFFT FAKE_CUFFT_WITHOUT_EXEC
//
// LD_LIBRARY_PATH is read when a process starts, so CTest puts a folder of the scenario's own first
// on it, and names that in LOADER_TEST_FOLDER. The scenario then fills the folder.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "cufft_plugin.h"
#include "vendor.hpp"

namespace fs = std::filesystem;

#define EXPECT(condition)                                                                \
  if (!(condition)) {                                                                    \
    std::fprintf(stderr, "line %d: expected %s\nlast error: %s\n", __LINE__, #condition, \
                 cufft_plugin_last_error());                                             \
    std::exit(EXIT_FAILURE);                                                             \
  }

namespace {

constexpr char kOverride[] = "CUFFT_PLUGIN_LIBRARY";
constexpr char kFolder[] = "LOADER_TEST_FOLDER";

// Written out, so that the loader's own arithmetic is not what checks it.
using Names = std::vector<std::string>;
#ifdef CUFFT_PLUGIN_USE_HIP
const Names kOrder = {"libhipfft.so.0", "libhipfft.so"};
constexpr auto kMajorProperty = HIPFFT_MAJOR_VERSION;
constexpr int kMajor = hipfftVersionMajor;
#else
const Names kOrder = std::map<int, Names>{
    {11, {"libcufft.so.11", "libcufft.so.12", "libcufft.so.10", "libcufft.so"}},
    {12, {"libcufft.so.12", "libcufft.so.13", "libcufft.so.11", "libcufft.so.10", "libcufft.so"}},
}[CUFFT_VER_MAJOR];
constexpr auto kMajorProperty = MAJOR_VERSION;
constexpr int kMajor = CUFFT_VER_MAJOR;
#endif
const std::string kSdkSoname = kOrder.at(0);

fs::path folder, fake, fake_without_exec;

std::string place(const fs::path& library, const std::string& name) {
  fs::copy_file(library, folder / name, fs::copy_options::overwrite_existing);
  return folder / name;
}

// A file that is no library ends the search for its name, and so hides any real cuFFT.
void break_every_soname() {
  for (const auto& name : kOrder) std::ofstream(folder / name) << "text";
}

void override_with(const std::string& path) { setenv(kOverride, path.c_str(), 1); }

std::string loaded_file() {
  const char* path = nullptr;
  EXPECT(cufft_plugin_library_path(&path) == CUFFT_PLUGIN_OK);
  std::printf("loaded %s\n", path);
  return path;
}

std::string load_failure() {
  const char* path = nullptr;
  EXPECT(cufft_plugin_library_path(&path) == CUFFT_PLUGIN_LIBRARY_UNAVAILABLE);
  return cufft_plugin_last_error();
}

void* if_loaded(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD); }

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

cufft_plugin_status create_plan() {
  const cufft_plugin_transform transform{CUFFT_PLUGIN_C2C, CUFFT_PLUGIN_SINGLE, 1, {8}, 1};
  cufft_plugin_plan* plan = nullptr;
  return cufft_plugin_plan_create(&transform, &plan);
}

void loads_the_real_library_on_first_use() {
  EXPECT(!if_loaded(kSdkSoname));
  const fs::path file = loaded_file();
  EXPECT(file.filename() == kSdkSoname);
  void* library = if_loaded(file);
  EXPECT(library);
  const auto property =
      reinterpret_cast<decltype(&FFT(GetProperty))>(dlsym(library, FFT_PREFIX "GetProperty"));
  int major = 0;
  EXPECT(property && property(kMajorProperty, &major) == FFT_CONSTANT(SUCCESS));
  EXPECT(major == kMajor);
}

void prefers_the_override() {
  place(fake, kSdkSoname);
  const std::string chosen = place(fake, "my cuFFT é.so");
  override_with(chosen);
  EXPECT(loaded_file() == chosen);
  EXPECT(create_plan() == CUFFT_PLUGIN_DEVICE_ERROR);
  EXPECT(contains(cufft_plugin_last_error(),
                  FFT_PREFIX "Create returned " + std::to_string(FFT_CONSTANT(NOT_IMPLEMENTED))));
}

void passes_over_a_broken_override() {
  const std::string sdk = place(fake, kSdkSoname);
  override_with(folder / "absent.so");
  EXPECT(loaded_file() == sdk);
}

// The other sonames lie earlier on the search path than the SDK does.
void prefers_the_soname_of_its_sdk() {
  for (const auto& name : kOrder) {
    if (name != kSdkSoname) place(fake, name);
  }
  EXPECT(fs::path(loaded_file()).filename() == kSdkSoname);
}

void falls_back_to_an_older_soname() {
  break_every_soname();
  place(fake, kOrder.back());
  const std::string older = place(fake, kOrder.at(std::max<size_t>(kOrder.size() - 2, 1)));
  EXPECT(loaded_file() == older);
}

void lists_each_name_tried_and_why() {
  break_every_soname();
  const std::string absent = folder / "absent.so";
  override_with(absent);
  std::string attempts = "\n  " + absent + ": " + absent +
                         ": cannot open shared object file: No such file or directory";
  for (const auto& name : kOrder) {
    attempts += "\n  " + name + ": " + (folder / name).string() + ": file too short";
  }
  EXPECT(contains(load_failure(), "tried:" + attempts + "\nput "));
  EXPECT(contains(load_failure(), kOverride));
  EXPECT(create_plan() == CUFFT_PLUGIN_LIBRARY_UNAVAILABLE);
}

void names_a_missing_symbol() {
  const std::string incomplete = place(fake_without_exec, kSdkSoname);
  EXPECT(contains(load_failure(), incomplete + " lacks the symbol " FFT_PREFIX "XtExec"));
  EXPECT(!if_loaded(incomplete));
}

void loads_once_for_racing_threads() {
  const std::string sdk = place(fake, kSdkSoname);
  std::vector<std::string> seen(16);
  std::vector<std::thread> threads;
  for (std::string& file : seen) threads.emplace_back([&file] { file = loaded_file(); });
  for (std::thread& thread : threads) thread.join();
  for (const std::string& file : seen) EXPECT(file == sdk);
  // dlopen counts references: without ours and a single one of the loader's, none is left.
  void* library = if_loaded(sdk);
  EXPECT(library && dlclose(library) == 0 && dlclose(library) == 0);
  EXPECT(!if_loaded(sdk));
}

void keeps_its_first_outcome() {
  break_every_soname();
  const std::string first = load_failure();
  override_with(place(fake, "late.so"));
  EXPECT(load_failure() == first);
}

#define SCENARIO(name) {#name, name}
const std::map<std::string, void (*)()> kScenarios = {
    SCENARIO(loads_the_real_library_on_first_use),
    SCENARIO(prefers_the_override),
    SCENARIO(passes_over_a_broken_override),
    SCENARIO(prefers_the_soname_of_its_sdk),
    SCENARIO(falls_back_to_an_older_soname),
    SCENARIO(lists_each_name_tried_and_why),
    SCENARIO(names_a_missing_symbol),
    SCENARIO(loads_once_for_racing_threads),
    SCENARIO(keeps_its_first_outcome),
};

void empty_the_folder() {
  for (const auto& entry : fs::directory_iterator(folder)) fs::remove(entry);
}

}  // namespace

int main(int count, char** arguments) {
  EXPECT(count == 4 && std::getenv(kFolder));
  unsetenv(kOverride);
  folder = std::getenv(kFolder);
  fake = arguments[2];
  fake_without_exec = arguments[3];
  empty_the_folder();
  kScenarios.at(arguments[1])();
  empty_the_folder();
}
