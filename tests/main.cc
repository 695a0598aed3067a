// The `main` of every test program.
//
// A folder's tests are one program, and each test target is a link to it that is named after a
// file. Under such a name the program runs only that file's tests.

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

namespace {

// A filter's patterns for the tests outside the file `stem`; none if no file has that name.
std::string TestsOutside(const std::filesystem::path& stem) {
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  std::string outside;
  bool found = false;
  for (int s = 0; s < all.total_test_suite_count(); ++s) {
    const testing::TestSuite& suite = *all.GetTestSuite(s);
    for (int t = 0; t < suite.total_test_count(); ++t) {
      const testing::TestInfo& test = *suite.GetTestInfo(t);
      if (std::filesystem::path(test.file()).stem() == stem) {
        found = true;
      } else {
        outside += std::string(":") + suite.name() + '.' + test.name();
      }
    }
  }
  return found ? outside : "";
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // A filter is the patterns to run, then a dash, then those to leave out.
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  GTEST_FLAG_SET(filter, filter + TestsOutside(std::filesystem::path(argv[0]).filename()));
  return RUN_ALL_TESTS();
}
