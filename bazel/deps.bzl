"""The system libraries that Lode stands on. Each is looked up only when a target needs it."""

load(":system_library.bzl", "system_library")

_ABSEIL = ["flags", "flags_parse", "flat_hash_map", "status", "statusor", "str_format", "strings"]

_LIBRARIES = {
    "absl": (["absl_" + module for module in _ABSEIL], "libabsl-dev", "absl/**"),
    "benchmark": (["benchmark"], "libbenchmark-dev", "benchmark/**"),
    "eigen": (["eigen3"], "libeigen3-dev", "**/Eigen/**"),
    "gtest": (["gtest_main", "gmock"], "libgtest-dev libgmock-dev", "g*/**"),
    "highway": (["libhwy"], "libhwy-dev", "hwy/**"),
    "json": (["nlohmann_json"], "nlohmann-json3-dev", "nlohmann/**"),
    "mpi": (["ompi-c"], "libopenmpi-dev", "**/*.h"),
    "sndfile": (["sndfile"], "libsndfile1-dev", "sndfile.h"),
    "soxr": (["soxr"], "libsoxr-dev", "soxr.h"),
    "spdlog": (["spdlog"], "libspdlog-dev", "spdlog/**"),
    "tbb": (["tbb"], "libtbb-dev", "**/tbb/**"),
    "utf8proc": (["libutf8proc"], "libutf8proc-dev", "utf8proc.h"),
    "zlib": (["zlib"], "zlib1g-dev", "z*.h"),
}

def lode_dependencies():
    """Declares a repository `@lode_<name>` for each library."""
    for name, (modules, package, headers) in _LIBRARIES.items():
        system_library(name = "lode_" + name, modules = modules, package = package, headers = headers)

def pkg_config_modules(repositories):
    """The pkg-config names behind those of `repositories` that `lode_dependencies` declares."""
    used = [library for name, library in _LIBRARIES.items() if "lode_" + name in repositories]
    return [module for modules, _, _ in used for module in modules]
