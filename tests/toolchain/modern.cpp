// Uses parts of libstdc++ that are newer than GCC 7's together with parts that are older.
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <regex>
#include <sstream>
#include <thread>

#define CHECK(condition) ((condition) || (std::cerr << #condition "\n", std::abort(), false))

// Of another library.
void fail();
std::error_code missing();
void greet();

static const bool early = !!(std::cout << "before main" << std::endl);

int main() {
  CHECK(std::regex_match("aB1", std::regex("[a-c]+\\d", std::regex::icase | std::regex::collate)));
  CHECK(std::use_facet<std::numpunct<char>>(std::locale()).decimal_point() == '.');
  char digits[8] = {};
  std::to_chars(digits, digits + 7, 0.1);
  CHECK(std::string(digits) == "0.1");

  std::error_code error;
  CHECK(std::filesystem::file_size("/no/such/file", error) && error == missing());
  try {
    fail();
  } catch (const std::exception&) {
    CHECK(std::uncaught_exceptions() == 0);
  }
  std::ostringstream captured;
  auto* terminal = std::cout.rdbuf(captured.rdbuf());
  greet();
  std::cout.rdbuf(terminal);
  CHECK(captured.view() == "1.5");

  std::mutex mutex;
  std::condition_variable woken;
  std::unique_lock lock(mutex);
  bool done = false;
  std::jthread waker([&] {
    std::lock_guard guard(mutex);
    done = true;
    woken.notify_one();
  });
  woken.wait(lock, [&] { return done; });
}
