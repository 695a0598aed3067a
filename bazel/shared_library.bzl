"""A shared library that links only what its entry points use."""

def _reachable_impl(ctx):
    objects = [
        file
        for linker_input in ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
        for library in linker_input.libraries
        for file in library.pic_objects
    ]
    out = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    ctx.actions.run_shell(
        command = """set -eo pipefail
            roots=$(nm --defined-only --extern-only "$@" | sed -n 's/.* T \\({prefix}.*\\)/-u \\1/p')
            ld -r --gc-sections $roots -o {out} "$@"
            objcopy --strip-unneeded --wildcard --keep-global-symbol='{prefix}*' {out}
        """.format(prefix = ctx.attr.prefix, out = out.path),
        arguments = [file.path for file in objects],
        inputs = objects,
        outputs = [out],
        mnemonic = "LodeReachable",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([out]))]

# One object with the code that the entry points and the initialisers reach. A linker decides which
# libraries are needed before it drops dead code, so that has to be a step of its own.
_reachable = rule(
    _reachable_impl,
    attrs = {"library": attr.label(providers = [CcInfo]), "prefix": attr.string()},
)

def _link_impl(ctx):
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = ctx.file.target)
    return [DefaultInfo(files = depset([link]), runfiles = ctx.runfiles([link, ctx.file.target]))]

_link = rule(_link_impl, attrs = {"target": attr.label(allow_single_file = True)})

def lode_shared_library(name, soname, library, exports, system_libraries):
    """The functions `lode_*` of `library` as the file `soname`, and `name` as a link to it.

    `exports` is the version script.
    """
    _reachable(name = name + ".reachable", library = library, prefix = "lode_")
    native.cc_binary(
        name = soname,
        srcs = [name + ".reachable"],
        linkopts = [
            "-Wl,--as-needed",
            "-ldl",
            "-Wl,-soname," + soname,
            "-Wl,--version-script=$(location {})".format(exports),
        ],
        linkshared = True,
        deps = system_libraries + [exports],
    )
    _link(name = name, target = soname)
