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

def _system_library_impl(ctx):
    cflags, libs = _flags(ctx, "--cflags"), _flags(ctx, "--libs")

    # Bazel accepts only include paths inside a repository, so link them in.
    folders = [flag[2:] for flag in cflags if flag.startswith("-I")]
    if "*" not in ctx.attr.headers:
        # The others are those of its private dependencies, and may hold the C library's headers.
        folders = [f for f in folders if ctx.path(f + "/" + ctx.attr.headers).exists]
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
        headers = [link + "/" + ctx.attr.headers for link in includes],
        includes = includes,
        defines = depset([flag[2:] for flag in cflags if flag.startswith("-D")]).to_list(),
        linkopts = libs + ["-Wl,-rpath," + flag[2:] for flag in libs if flag.startswith("-L")],
    ))

system_library = repository_rule(
    _system_library_impl,
    attrs = {
        "headers": attr.string(default = "**", doc = "Glob of its headers in an include folder."),
        "modules": attr.string_list(mandatory = True, doc = "pkg-config names."),
        "package": attr.string(mandatory = True, doc = "The Debian package, for the error."),
    },
    environ = ["PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"],
    local = True,
)
