"""How Lode's own targets are compiled."""

load(":units.bzl", "in_units")

_LANGUAGE = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]

# These follow the command line's flags, so results keep their bits whatever a workspace passes.
_ARITHMETIC = ["-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]

def _when(setting, flags, otherwise = []):
    return select({str(Label("//bazel:" + setting)): flags, "//conditions:default": otherwise})

def _library_copts():
    copts = _LANGUAGE + _ARITHMETIC + ["-fno-semantic-interposition"]
    copts += _when("sanitizer", ["-O1"], otherwise = ["-O2"]) + ["-ftree-vectorize"]
    if native.repository_name() == "@":
        return copts

    # Units and Highway include sources by their paths from the root of the build.
    copts += ["-idirafter", "."]

    # Another workspace's warnings, and its choice of processor, are meant for its own code. Turning
    # off SSE3 turns off all later instruction sets, which Highway then chooses at run time.
    return copts + ["-w", "-fexceptions", "-frtti"] + _when("x86_64", ["-mno-sse3", "-mfpmath=sse"])

def lode_library(name, srcs = None, hdrs = None, apart = [], copts = [], **kwargs):
    """A folder of the library: by default all its sources, included as `lode/<folder>/<file>`.

    The sources compile in units, but for those in `apart`.
    """
    folder = native.package_name()
    kwargs.update(in_units(name, native.glob(["**/*.cc"]) if srcs == None else srcs, apart))
    native.cc_library(
        name = name,
        hdrs = native.glob(["**/*.h"]) if hdrs == None else hdrs,
        include_prefix = "lode/" + folder if folder else "lode",
        copts = _library_copts() + copts,
        **kwargs
    )

PROGRAM_COPTS = _LANGUAGE + _ARITHMETIC
C_COPTS = ["-std=c11", "-Wall", "-Wextra"]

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
_TEST_COPTS = _LANGUAGE + _ARITHMETIC + ["-O0", "-U_FORTIFY_SOURCE"]

def lode_test_library(name, **kwargs):
    """What tests share: by default `<name>.h` and, if there is one, `<name>.cc`."""
    native.cc_library(
        name = name,
        testonly = True,
        srcs = native.glob([name + ".cc"]),
        hdrs = kwargs.pop("hdrs", [name + ".h"]),
        copts = _TEST_COPTS,
        visibility = ["//tests:__subpackages__"],
        **kwargs
    )

def lode_tests(
        name = "tests",
        srcs = None,
        slow = [],
        deps = [],
        library = "//:lode",
        data = [],
        **kwargs):
    """One test of `library` for each of `srcs`, by default each `*_test.cc` in the folder.

    They are links to one program, `name`, which runs the tests of the file that it is called as.
    Those in `slow` get twice the time.
    """
    srcs = native.glob(["*_test.cc"]) if srcs == None else srcs
    native.cc_library(
        name = name + ".cases",
        testonly = True,
        copts = _TEST_COPTS,
        deps = [library, "//tests:testing"] + deps,
        linkstatic = True,
        alwayslink = True,
        **in_units(name, srcs)
    )
    native.cc_binary(
        name = name,
        testonly = True,
        deps = [name + ".cases", "//tests:main"],
        linkstatic = False,
        **kwargs
    )
    for src in srcs:
        size = "medium" if src in slow else "small"
        native.sh_test(name = src[:-len(".cc")], srcs = [name], size = size, data = data)
