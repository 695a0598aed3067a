"""How Lode's own targets are compiled."""

_LANGUAGE = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]

# These follow the command line's flags, so results keep their bits whatever a workspace passes.
_ARITHMETIC = ["-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]

def _optimised(level):
    return select({"@lode//bazel:sanitizer": ["-O1"], "//conditions:default": [level]})

def lode_library(name, srcs = None, hdrs = None, copts = [], **kwargs):
    """A folder of the library: by default all its sources, included as `lode/<folder>/<file>`."""
    folder = native.package_name()
    native.cc_library(
        name = name,
        srcs = native.glob(["*.cc"]) if srcs == None else srcs,
        hdrs = native.glob(["*.h"]) if hdrs == None else hdrs,
        include_prefix = "lode/" + folder if folder else "lode",
        copts = _LANGUAGE + _ARITHMETIC + ["-fno-semantic-interposition"] + _optimised("-O2") + ["-ftree-vectorize"] + copts,
        **kwargs
    )

PROGRAM_COPTS = _LANGUAGE + _ARITHMETIC

def lode_binary(name, srcs = None, deps = [], **kwargs):
    """A program, by default from `<name>.cc`."""
    native.cc_binary(
        name = name,
        srcs = srcs or [name + ".cc"],
        copts = PROGRAM_COPTS,
        deps = ["//:lode"] + deps,
        **kwargs
    )

# The time of a test goes into the library's kernels; optimising the test itself only slows the build.
TEST_COPTS = _LANGUAGE + _ARITHMETIC + ["-O0", "-U_FORTIFY_SOURCE"]

def lode_tests(srcs = None, deps = [], size = "medium", **kwargs):
    """One test for each of `srcs`, by default each `*_test.cc` in the folder."""
    for src in native.glob(["*_test.cc"]) if srcs == None else srcs:
        native.cc_test(
            name = src[:-len(".cc")],
            srcs = [src],
            size = size,
            copts = TEST_COPTS,
            deps = ["//tests:testing"] + deps,
            **kwargs
        )
