"""A repository that wraps one installed library, found with pkg-config."""

def _flags(ctx, option):
    result = ctx.execute(["pkg-config", option] + ctx.attr.modules)
    if result.return_code:
        fail("Lode needs {} (Debian: {}). Run tools/setup.sh.\n{}".format(
            ", ".join(ctx.attr.modules),
            ctx.attr.package,
            result.stderr,
        ))
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _holds(ctx, folder, headers):
    """Whether one of the globs `headers` starts at a file or a folder that `folder` has."""
    starts = [pattern.partition("/")[0] for pattern in headers]
    return any([ctx.path(folder + "/" + start).exists for start in starts])

def _system_library_impl(ctx):
    cflags, libs = _flags(ctx, "--cflags"), _flags(ctx, "--libs")

    # Bazel accepts only include paths inside a repository, so link them in. Those without any of
    # `headers` belong to private dependencies, and may hold the C library's headers.
    folders = [flag[2:] for flag in cflags if flag.startswith("-I")]
    folders = [folder for folder in depset(folders).to_list() if _holds(ctx, folder, ctx.attr.headers)]
    defines = [flag[2:] for flag in cflags if flag.startswith("-D")] + ctx.attr.defines
    search_paths = ["-Wl,-rpath," + flag[2:] for flag in libs if flag.startswith("-L")]
    includes = ["include{}".format(i) for i in range(len(folders))]
    for folder, link in zip(folders, includes):
        ctx.symlink(folder, link)
    ctx.file("BUILD.bazel", """cc_library(
    name = "{name}",
    hdrs = glob({headers}, allow_empty = True),
    includes = {includes},
    defines = {defines},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
""".format(
        name = ctx.name,
        headers = [link + "/" + pattern for link in includes for pattern in ctx.attr.headers],
        includes = includes,
        defines = depset(defines).to_list(),
        linkopts = ["-l" + name for name in ctx.attr.libraries] + libs + search_paths,
    ))

system_library = repository_rule(
    _system_library_impl,
    attrs = {
        "defines": attr.string_list(doc = "Macros besides those that pkg-config gives."),
        "headers": attr.string_list(mandatory = True, doc = "Globs of its headers."),
        "libraries": attr.string_list(doc = "Libraries besides those that pkg-config gives."),
        "modules": attr.string_list(mandatory = True, doc = "pkg-config names."),
        "package": attr.string(mandatory = True, doc = "The Debian package, for the error."),
    },
    environ = ["PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"],
    local = True,
)
