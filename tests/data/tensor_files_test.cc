// Safe writing, safetensors and .npy.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <limits>
#include <thread>

#include "absl/strings/str_replace.h"
#include "lode/data/npy.h"
#include "lode/data/safetensors.h"
#include "tests/data/files.h"

namespace lode::testing {
namespace {

namespace fs = std::filesystem;

const std::string kTestData = "tests/data/testdata/";

// A new, empty folder, with its last slash.
std::string Folder(const std::string& name) {
  fs::remove_all(TempPath(name));
  fs::create_directory(TempPath(name));
  return TempPath(name) + '/';
}

int64_t FilesIn(const std::string& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

TEST(WriteFile, ReplacesThroughALinkAndKeepsThePermissions) {
  const std::string folder = Folder("link");
  fs::create_symlink("file", folder + "link");
  ASSERT_OK(WriteFile(folder + "link", "the old bytes"));
  fs::permissions(folder + "file", fs::perms(0640));
  ASSERT_OK(WriteFile(folder + "link", "new"));
  EXPECT_EQ(ReadFile(folder + "file").value(), "new");
  EXPECT_TRUE(fs::is_symlink(folder + "link"));
  EXPECT_EQ(fs::status(folder + "file").permissions(), fs::perms(0640));
  ASSERT_OK(CheckWritable(folder + "other"));
  EXPECT_EQ(FilesIn(folder), 2);
}

TEST(QuantizedTensors, AreReadWithTheirScalesWhichMustFit) {
  const auto parse = [](const std::string& scales_shape) {
    const std::string header = R"({"w":{"dtype":"I8","shape":[17,18],"data_offsets":[72,378]},)"
                               R"("lode.scale.w":{"dtype":"F32","shape":)" +
                               scales_shape + R"(,"data_offsets":[0,72]}})";
    const uint64_t length = header.size();
    const Tensor scales = Counting(LoD::FromLengths({{18}}));
    return ParseTensors(
        std::string(reinterpret_cast<const char*>(&length), 8) + header +
        std::string(reinterpret_cast<const char*>(scales.data<float>().data()), 72) +
        std::string(17 * 18, '\xFE'));
  };
  const TensorMap tensors = parse("[1,18]").value();
  EXPECT_EQ(tensors.size(), 1);
  EXPECT_EQ(tensors.at("w").data<float>()[18 + 5], -2 * 5);
  EXPECT_REFUSED(parse("[18,1]"), "\"w\" is [17, 18]", "[18, 1]");
}

TEST(WriteFile, KeepsTheOwnerAndTheGroup) {
  const std::string path = FileWith("old", "owned");
  // Root may give a file to anyone, and others to one of their groups.
  std::vector<gid_t> groups(NGROUPS_MAX);
  groups.resize(getgroups(NGROUPS_MAX, groups.data()));
  std::erase(groups, getegid());
  const uid_t owner = geteuid() == 0 ? 1234 : geteuid();
  const gid_t group = groups.empty() ? 5678 : groups[0];
  if (chown(path.c_str(), owner, group) != 0) GTEST_SKIP() << "this user cannot give a file away";
  ASSERT_OK(WriteFile(path, "new"));
  struct stat status = {};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, owner);
  EXPECT_EQ(status.st_gid, group);
}

TEST(WriteFile, WritesToAnOpenDescriptorWhereItStands) {
  const std::string path = FileWith("old ", "log");
  const int saved = dup(STDOUT_FILENO);
  const int log = open(path.c_str(), O_WRONLY | O_APPEND);
  std::fflush(stdout);
  dup2(log, STDOUT_FILENO);
  std::fputs("printed ", stdout);
  const absl::Status status = WriteFile("/dev/stdout", "saved ");
  dup2(saved, STDOUT_FILENO);
  ASSERT_OK(status);
  ASSERT_OK(WriteFile("/dev/fd/" + std::to_string(log), "again"));
  EXPECT_EQ(ReadFile(path).value(), "old printed saved again");

  const int input = open(path.c_str(), O_RDONLY);
  EXPECT_REFUSED(CheckWritable("/proc/self/fd/" + std::to_string(input)), "Bad file descriptor");
  for (const int number : {saved, log, input}) close(number);
}

TEST(WriteFile, NamesAnUnwritablePath) {
  const std::string folder = Folder("unwritable");
  const std::string file = FileWith("old", "unwritable/file");
  for (const auto& [path, cause] : {std::pair(folder + "absent/file", "No such file"),
                                    {folder + "absent/", "No such file"},
                                    {folder, "Is a directory"},
                                    {file + "/file", "Not a directory"},
                                    {folder + std::string(300, 'n'), "too long"}}) {
    EXPECT_REFUSED(CheckWritable(path), path, cause);
    EXPECT_REFUSED(WriteFile(path, "new"), path, cause);
  }
  EXPECT_EQ(FilesIn(folder), 1);
}

TEST(WriteFile, AFaultLeavesTheOldFileWhole) {
  const std::string folder = Folder("fault");
  const std::string path = FileWith("old", "fault/file");
  rlimit saved = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &saved), 0);
  const rlimit small = {100, saved.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status = SaveTensors(path, {{"w", Tensor::Zeros({100})}});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &saved), 0);
  EXPECT_REFUSED(status, path, "too large");
  // Unreadable memory makes the second write fail, after the first has gone through.
  EXPECT_REFUSED(internal::WritePieces(path, {"new", {reinterpret_cast<const char*>(8), 1}}), path,
                 "cannot write");
  EXPECT_EQ(ReadFile(path).value(), "old");
  EXPECT_EQ(FilesIn(folder), 1);
  EXPECT_REFUSED(WriteFile("/dev/full", "new"), "/dev/full", "No space left");
}

TEST(WriteFile, AKilledWriterLeavesAWholeFileAndNoLitter) {
  const std::string folder = Folder("killed");
  const std::string one(300'000, '1');
  const std::string two(200'000, '2');
  const std::string path = FileWith(one, "killed/file");
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      while (WriteFile(path, two).ok() && WriteFile(path, one).ok()) continue;
      _exit(1);
    }
    usleep(250 * round);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const std::string seen = ReadFile(path).value();
    EXPECT_TRUE(seen == one || seen == two) << round;
  }
  ASSERT_OK(WriteFile(path, "short"));
  EXPECT_EQ(ReadFile(path).value(), "short");
  EXPECT_EQ(FilesIn(folder), 1);
}

TEST(WriteFile, WritersTakeTurns) {
  const std::string path = TempPath("shared");
  std::vector<std::jthread> writers;
  for (const char letter : {'a', 'b', 'c'}) {
    writers.emplace_back([&path, letter] {
      for (int i = 0; i < 20; ++i) {
        ASSERT_OK(WriteFile(path, std::string(letter * size_t{100}, letter)));
        const std::string seen = ReadFile(path).value();
        EXPECT_TRUE(seen == std::string(seen.at(0) * size_t{100}, seen.at(0)));
      }
    });
  }
}

TEST(EnterLaunchDirectory, LeavesTheRunfilesAndNowhereElse) {
  const fs::path start = fs::current_path();
  const std::string launch = Folder("launch");
  setenv("BUILD_WORKING_DIRECTORY", launch.c_str(), 1);
  fs::current_path(Folder("program.runfiles"));
  EnterLaunchDirectory();
  EXPECT_TRUE(fs::equivalent(".", launch));
  fs::current_path("/");
  EnterLaunchDirectory();
  EXPECT_EQ(fs::current_path(), "/");
  fs::current_path(start);
}

TensorMap Sample() {
  const LoD lod = LoD::FromLengths({{2, 0, 1}, {1, 0, 2}});
  TensorMap tensors = {{"a \"rows\"", RandomTensor({3, 1}, 1).WithLoD(lod)},
                       {"b", RandomTensor({}, 2, DType::kFloat64)},
                       {"ids", Ragged<int64_t>({{INT64_MIN}, {}})},
                       {"none", Tensor::Zeros({0, 2}).WithLoD(LoD::FromOffsets({{0}}))}};
  tensors.metadata = {{"note", "東京\n\x1F"}, {"", ""}};
  return tensors;
}

// A safetensors file with this header, and this many bytes after it.
std::string Forged(const std::string& header, size_t data = 0) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data, '\0');
}

std::string Entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":"F32","shape":[)" + shape + R"(],"data_offsets":[)" + offsets +
         "]}";
}

TEST(Safetensors, KeepsValuesLoDsAndMetadata) {
  const TensorMap saved = Sample();
  const std::string path = TempPath("sample");
  ASSERT_OK(SaveTensors(path, saved));
  const TensorMap loaded = LoadTensors(path).value();
  EXPECT_EQ(loaded.metadata, saved.metadata);
  EXPECT_EQ(loaded.size(), saved.size());
  for (const auto& [name, tensor] : saved) {
    EXPECT_TRUE(SameBits(loaded.at(name), tensor));
    EXPECT_EQ(loaded.at(name).lod(), tensor.lod());
  }
  EXPECT_EQ(SerializeTensors(loaded).value(), ReadFile(path).value());
  EXPECT_ERROR(loaded.at("absent"), "no tensor \"absent\"");
  EXPECT_TRUE(ParseTensors(SerializeTensors({}).value()).value().empty());
}

TEST(Safetensors, RefusesToSaveWhatItCouldNotLoad) {
  EXPECT_REFUSED(SerializeTensors({{"w", Tensor()}}), "\"w\"", "undefined");
  EXPECT_REFUSED(SerializeTensors({{"__metadata__", Tensor::Zeros({})}}), "reserved");
  EXPECT_REFUSED(SerializeTensors({{"\xFF", Tensor::Zeros({})}}), "UTF-8");
  TensorMap tensors;
  tensors.metadata["lode.checksum"] = "0";
  EXPECT_REFUSED(SerializeTensors(tensors), "reserved");
}

TEST(Safetensors, CatchesEveryFlippedBitAndEveryTruncation) {
  const std::string whole = SerializeTensors(Sample()).value();
  for (size_t byte = 0; byte < whole.size(); ++byte) {
    EXPECT_FALSE(ParseTensors(whole.substr(0, byte)).ok()) << byte;
    for (int bit = 0; bit < 8; ++bit) {
      std::string damaged = whole;
      damaged[byte] = static_cast<char>(damaged[byte] ^ 1 << bit);
      EXPECT_FALSE(ParseTensors(damaged).ok()) << byte << ' ' << bit;
    }
  }
  EXPECT_REFUSED(LoadTensors(FileWith(whole.substr(0, whole.size() - 1))), "input: ", "cut short");
  EXPECT_REFUSED(LoadTensors(FileWith(whole + ' ')), "input: ", "more bytes");
  EXPECT_REFUSED(ParseTensors(absl::StrReplaceAll(whole, {{"note", "mote"}})), "checksum");
  EXPECT_REFUSED(ParseTensors(absl::StrReplaceAll(whole, {{"version\":\"1", "version\":\"2"}})),
                 "format version 2 is newer than version 1");
}

TEST(Safetensors, RefusesForgedHeaders) {
  const auto load = [](const std::string& entries, size_t data = 0) {
    return ParseTensors(Forged('{' + entries + '}', data));
  };
  const std::string a = Entry("a", "2", "0,8");
  ASSERT_OK(load(a + ",\"__metadata__\":null", 8).status());
  EXPECT_REFUSED(load(a + ',' + Entry("b", "2", "4,12"), 12), "\"b\"", "overlaps");
  EXPECT_REFUSED(load(a + ',' + Entry("b", "1", "12,16"), 16), "\"b\"", "gap");
  EXPECT_REFUSED(load(a + ',' + a, 8), "twice");
  EXPECT_REFUSED(load(Entry("a", "2", "8,0"), 8), "needs 8 bytes");
  EXPECT_REFUSED(load(Entry("a", "2", "0"), 8), "two data_offsets");
  EXPECT_REFUSED(load(Entry("a", "2", "18446744073709551612,4"), 8), "overflows");
  EXPECT_REFUSED(load(Entry("a", "4294967296,4294967296", "0,0")), "\"a\"", "overflows");
  EXPECT_REFUSED(load(Entry("a", "1000000000000", "0,4000000000000")), "cut short");
  EXPECT_REFUSED(load(Entry("a", "-2", "0,8"), 8), "negative");
  EXPECT_REFUSED(load(Entry("a", "2.5", "0,8"), 8), "fractional");
  EXPECT_REFUSED(load(Entry("a", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", "0,4"), 4), "limit of 16");
  EXPECT_REFUSED(load(absl::StrReplaceAll(a, {{"F32", "F8_E4M3"}}), 8), "F8_E4M3");
  EXPECT_REFUSED(load(R"("a":{"shape":[]})"), "no dtype");
  EXPECT_REFUSED(load(R"("a":{"shape":)" + std::string(1'000'000, '[')), "nested");
  EXPECT_REFUSED(load(R"("__metadata__":{"a":{"b":"c"}})"), "nested");
  EXPECT_REFUSED(load(std::string(1'000'001, '\n')), "limit of 1000000");
  EXPECT_REFUSED(load(R"("__metadata__":{"a":1})"), "number");
  EXPECT_REFUSED(load(R"("__metadata__":{"lode.lod.a":"0 3"},)" + a, 8), "3 rows");
  EXPECT_REFUSED(load(R"("__metadata__":{"lode.lod.b":"0 2"},)" + a, 8), "no tensor \"b\"");
  EXPECT_REFUSED(ParseTensors(std::string(16, '\xFF')), "over the limit");
  for (const char* start : {"PK\3\4 archive", "\x80\x02\x8a\x0a pickle"}) {
    EXPECT_REFUSED(ParseTensors(start), "torch.save", "safetensors.torch.save_file(torch.load(");
  }
}

TEST(Safetensors, ReadsOrLeavesOutTheRareDtypes) {
  const std::string header = R"({
    "e4m3": {"dtype": "F8_E4M3", "shape": [4], "data_offsets": [0, 4]},
    "e5m2": {"dtype": "F8_E5M2", "shape": [4], "data_offsets": [4, 8]},
    "step": {"dtype": "U64", "shape": [], "data_offsets": [8, 16]},
    "seed": {"dtype": "U64", "shape": [], "data_offsets": [16, 24]},
    "scale": {"dtype": "F8_E8M0", "shape": [2], "data_offsets": [24, 26]},
    "last": {"dtype": "U8", "shape": [], "data_offsets": [26, 27]}})";
  const std::string bytes = Forged(header) + "\x01\xB8\x7E\xFF" + "\x01\xBC\x7B\x7C" + '\7' +
                            std::string(7, '\0') + std::string(10, '\xFF') + '\5';
  TensorMap tensors;
  EXPECT_LOGS(tensors = ParseTensors(bytes).value(), "\"seed\" is left out", "U64",
              "\"scale\" is left out", "F8_E8M0");
  EXPECT_EQ(tensors.size(), 4);
  EXPECT_TRUE(Holds(tensors.at("e4m3"), {0x1p-9, -1, 448, NAN}, 0));
  EXPECT_TRUE(Holds(tensors.at("e5m2"), {0x1p-16, -1, 57344, INFINITY}, 0));
  EXPECT_EQ(tensors.at("step").Item<int64_t>(), 7);
  EXPECT_EQ(tensors.at("last").Item<int64_t>(), 5);
  EXPECT_REFUSED(ParseTensors(absl::StrReplaceAll(bytes, {{"[24, 26]", "[24, 22]"}})), "\"scale\"");
}

TEST(Safetensors, ReadsAPipe) {
  const std::string pipe = Folder("pipe") + "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const std::jthread writer([&] { ASSERT_OK(SaveTensors(pipe, Sample())); });
  EXPECT_TRUE(SameBits(LoadTensors(pipe).value().at("b"), Sample().at("b")));
}

// The fixtures of the next two tests come from exchange.py.
TEST(Safetensors, ReadsWhatPyTorchWrote) {
  const TensorMap tensors = LoadTensors(kTestData + "pytorch.safetensors").value();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const char* name : {"float16", "bfloat16", "float32", "float64"}) {
    EXPECT_TRUE(Holds(tensors.at(name), {0, -1.5, 0x1p-20, 49152, -kInfinity, kInfinity * 0}, 0));
  }
  for (const char* name : {"int8", "int16", "int32", "int64"}) {
    EXPECT_EQ(tensors.at(name).ToVector<int64_t>(), (std::vector<int64_t>{-128, 0, 127}));
  }
  EXPECT_EQ(tensors.at("float16").dtype(), DType::kFloat32);
  EXPECT_EQ(tensors.metadata, (Metadata{{"format", "pt"}}));
}

TEST(Npy, ReadsAndWritesAsNumPyDoes) {
  const Tensor counting = Tensor::From<float>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {2, 3, 2});
  EXPECT_TRUE(SameBits(LoadNpy(kTestData + "float32.npy").value(), counting));
  EXPECT_TRUE(Near(LoadNpy(kTestData + "fortran_big_endian_int16.npy").value(), counting, 0));
  const std::string path = TempPath("array.npy");
  ASSERT_OK(SaveNpy(path, counting));
  EXPECT_EQ(ReadFile(path).value(), ReadFile(kTestData + "float32.npy").value());
  for (const auto& [name, tensor] : Sample()) {
    ASSERT_OK(SaveNpy(path, tensor));
    EXPECT_TRUE(SameBits(LoadNpy(path).value(), tensor)) << name;
  }
}

TEST(TensorFiles, AreWrittenAlikeInAnyLocale) {
  struct Grouping : std::numpunct<char> {
    std::string do_grouping() const override { return "\3"; }
  };
  const Tensor x = Tensor::Zeros({1234}).WithLoD(LoD::FromLengths({{1000, 234}}));
  const auto written = [&] {
    EXPECT_TRUE(SaveNpy(TempPath("x.npy"), x).ok());
    TensorMap tensors;
    tensors["x"] = x;
    EXPECT_TRUE(SaveTensors(TempPath("x.safetensors"), tensors).ok());
    return ReadFile(TempPath("x.npy")).value() + ReadFile(TempPath("x.safetensors")).value();
  };
  const std::locale usual = std::locale::global(std::locale(std::locale(), new Grouping));
  const std::string grouped = written();
  std::locale::global(usual);
  EXPECT_EQ(grouped, written());
}

TEST(Npy, RefusesBrokenFiles) {
  const std::string whole = ReadFile(kTestData + "float32.npy").value();
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(LoadNpy(FileWith(whole.substr(0, size))).ok()) << size;
  }
  const auto with = [&](const std::string& from, const std::string& to) {
    return LoadNpy(FileWith(absl::StrReplaceAll(whole, {{from, to}})));
  };
  const std::string shape = "(2, 3, 2), }                    ";
  EXPECT_REFUSED(with("'<f4'", "'|O' "), "input: ", "\"|O\"");
  EXPECT_REFUSED(with("'<f4'", "[('a'"), "records");
  EXPECT_REFUSED(with(shape, "(9999999999, 9999999999), }     "), "overflows");
  EXPECT_REFUSED(with(shape, "(9999999999999,), }             "), "cut short");
  EXPECT_REFUSED(with("(2, 3", "(2,-3"), "malformed");
  EXPECT_REFUSED(with("(2, 3", "(1, 3"), "more bytes");
  EXPECT_REFUSED(with("NUMPY\1", "NUMPY\2"), "over the limit");
  EXPECT_REFUSED(with("NUMPY\1", "NUMPY\4"), "version 4");
}

}  // namespace
}  // namespace lode::testing
