"""Local stand-ins for the repositories that Bazel downloads even for a plain C++ build.

Java and coverage do not work with them, so only a root WORKSPACE should ask for them.
"""

def _stand_in_impl(ctx):
    for path, text in dict({"BUILD.bazel": ""}, **ctx.attr.files).items():
        ctx.file(path, text)

_stand_in_rule = repository_rule(_stand_in_impl, attrs = {"files": attr.string_dict()})

def _stand_in(name, files):
    if name not in native.existing_rules():
        _stand_in_rule(name = name, files = files)

def _macros(path, names, body):
    package = path.rpartition("/")[0]
    text = "".join(["def {0}(**kwargs):\n    {1}\n".format(n, body.format(n)) for n in names])
    return {path: text, (package + "/" if package else "") + "BUILD.bazel": ""}

def offline_stand_ins():
    """Declares a stand-in for each of them that the workspace has not declared itself."""
    native_rule = "native.{}(**kwargs)"
    cc = ["cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"]
    java = ["java_import", "java_runtime", "java_toolchain"]
    python = ["py_binary", "py_library", "py_test"]
    _stand_in(name = "rules_cc", files = _macros("cc/defs.bzl", cc, native_rule))
    _stand_in(name = "rules_java", files = _macros("java/defs.bzl", java, native_rule))
    _stand_in(name = "rules_python", files = _macros("python/defs.bzl", python, native_rule))
    _stand_in(name = "bazel_skylib", files = _macros("bzl_library.bzl", ["bzl_library"], "pass"))
    tool = "sh_binary(name = '{}', srcs = ['none.sh'], visibility = ['//visibility:public'])\n"
    _stand_in(name = "remote_coverage_tools", files = {
        "BUILD.bazel": tool.format("coverage_report_generator") + tool.format("lcov_merger"),
        "none.sh": "#!/bin/sh\necho 'Coverage needs a download, and downloads are off.' >&2\nexit 1\n",
    })
