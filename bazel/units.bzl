"""Compiling the files of a folder together.

Most of the time that a small file takes goes into the headers that it includes. So the sources of
each folder are included in one generated file, a *unit*, and those headers are read once. Names that
are private to a file must therefore differ within its folder.

With `--config=separate` each file compiles alone.
"""

# GCC takes any file but the unit for a header, where a class must not hold a private type.
_PREAMBLE = """#ifndef __clang__
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
"""

def _unit_impl(ctx):
    includes = ['#include "{}"\n'.format(file.path) for file in ctx.files.srcs]
    ctx.actions.write(ctx.outputs.out, _PREAMBLE + "".join(includes))

_unit = rule(
    _unit_impl,
    attrs = {"out": attr.output(), "srcs": attr.label_list(allow_files = [".cc"])},
)

def in_units(name, srcs, apart = []):
    """Declares the units of the target `name`, and returns its `srcs` and `textual_hdrs`.

    Those of `srcs` that are in `apart` compile alone.
    """
    folders = {}
    for src in srcs:
        if src not in apart:
            folders.setdefault(src.rpartition("/")[0], []).append(src)
    compiled = list(apart)
    for folder, files in folders.items():
        if len(files) == 1:
            compiled += files
            continue
        unit = (folder or name) + ".unit"
        _unit(name = unit, srcs = files, out = unit + ".cc", visibility = ["//visibility:private"])
        compiled.append(unit + ".cc")
    return {
        "srcs": select({str(Label("//bazel:separate")): srcs, "//conditions:default": compiled}),
        "textual_hdrs": srcs,
    }
