"""The system libraries that Lode stands on. Each is looked up only when a target needs it."""

load(":system_library.bzl", "system_library")

_ABSEIL = ["flags", "flags_parse", "flat_hash_map", "status", "statusor", "str_format", "strings"]

def _library(modules, package, headers, **more):
    return dict(modules = modules, package = package, headers = headers, **more)

# `headers` must cover what the library's headers include from other libraries. Otherwise a copy
# outside /usr would be compiled against the system's versions of those.
_LIBRARIES = {
    "absl": _library(["absl_" + module for module in _ABSEIL], "libabsl-dev", ["absl/**"]),
    "benchmark": _library(["benchmark"], "libbenchmark-dev", ["benchmark/**"]),
    "eigen": _library(["eigen3"], "libeigen3-dev", ["Eigen/**", "unsupported/Eigen/**"]),
    "ffmpeg": _library(
        ["libavformat", "libavcodec", "libavutil"],
        "libavformat-dev",
        ["libavformat/**", "libavcodec/**", "libavutil/**"],
    ),
    "gtest": _library(["gmock"], "libgtest-dev libgmock-dev", ["gtest/**", "gmock/**"]),
    "highway": _library(["libhwy"], "libhwy-dev", ["hwy/**"]),
    "json": _library(["nlohmann_json"], "nlohmann-json3-dev", ["nlohmann/**"]),
    "mpi": _library(["ompi-c"], "libopenmpi-dev", ["mpi.h", "mpi_*.h"]),
    # ONNX has no pkg-config file, so it is looked for beside the protobuf that it was built with.
    "onnx": _library(
        ["protobuf"],
        "libonnx-dev libprotobuf-dev",
        ["onnx/**", "google/protobuf/**", "absl/**", "utf8_*.h"],
        defines = ["ONNX_ML=1", "ONNX_NAMESPACE=onnx"],
        libraries = ["onnx", "onnx_proto"],
    ),
    "sentencepiece": _library(["sentencepiece"], "libsentencepiece-dev", ["sentencepiece_*.h", "absl/**"]),
    "soxr": _library(["soxr"], "libsoxr-dev", ["soxr.h"]),
    "spdlog": _library(["spdlog"], "libspdlog-dev", ["spdlog/**", "fmt/**"]),
    "tbb": _library(["tbb"], "libtbb-dev", ["tbb/**", "oneapi/tbb/**"]),
    "utf8proc": _library(["libutf8proc"], "libutf8proc-dev", ["utf8proc.h"]),
    "zlib": _library(["zlib"], "zlib1g-dev", ["zlib.h", "zconf.h"]),
}

def lode_dependencies():
    """Declares a repository `@lode_<name>` for each library."""
    for name, library in _LIBRARIES.items():
        system_library(name = "lode_" + name, **library)

def pkg_config_modules(repositories):
    """The pkg-config names behind those of `repositories` that `lode_dependencies` declares."""
    used = [library for name, library in _LIBRARIES.items() if "lode_" + name in repositories]
    return [module for library in used for module in library["modules"]]
