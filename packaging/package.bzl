"""The archive that serves CMake and pkg-config."""

load("//bazel:deps.bzl", "pkg_config_modules")

def _linker_inputs(target):
    return target[CcInfo].linking_context.linker_inputs.to_list()

def _objects(linker_inputs, archive):
    """Pairs of a place and an object. Each folder's own archive holds only its own objects."""
    return [
        ("whole" if library.alwayslink else archive, file)
        for linker_input in linker_inputs
        for library in linker_input.libraries
        for file in library.pic_objects or library.objects
    ]

def _needs(name, linker_inputs):
    """What fills the templates: the pkg-config modules and the libraries that the part links."""
    modules = pkg_config_modules([own.owner.workspace_name for own in linker_inputs])
    flags = [flag for own in linker_inputs for flag in own.user_link_flags]

    # Only //train:program uses Abseil's flags, and they make pkg-config several times slower.
    modules = [module for module in modules if not module.startswith("absl_flags")]
    libraries = [flag[2:] for flag in flags if flag.startswith("-l")]
    return [
        "@{}_MODULES@={}".format(name.upper(), " ".join(modules)),
        "@{}_LIBRARIES@={}".format(name.upper(), " ".join(libraries)),
    ]

def _lode_package_impl(ctx):
    library = _linker_inputs(ctx.attr.library)
    items = _objects(library, "lib/liblode.a")
    needs = _needs("lode", library)
    for part, name in ctx.attr.parts.items():
        further = [own for own in _linker_inputs(part) if own not in library]
        items += _objects(further, "lib/liblode_{}.a".format(name))
        needs += _needs(name, further)
    for binary, place in ctx.attr.binaries.items():
        items.append((place, binary.files.to_list()[0]))
    for file in ctx.files._templates:
        folder = "lib/pkgconfig/" if file.basename.endswith(".pc.in") else "lib/cmake/lode/"
        items.append((folder + file.basename[:-len(".in")], file))

    headers = [
        file
        for target in [ctx.attr.library] + ctx.attr.parts.keys()
        for file in target[CcInfo].compilation_context.headers.to_list()
        if file.is_source and file.extension == "h" and file.owner.workspace_name == ctx.label.workspace_name
    ]
    public = tuple(ctx.attr.public)
    items += [("include", file) for file in headers if file.path.startswith(public)]

    archive = ctx.actions.declare_file("lode.tar.gz")
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = [archive.path] + needs + [place + "=" + file.path for place, file in items],
        inputs = [file for _, file in items] + headers,
        outputs = [archive],
        mnemonic = "LodePackage",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([archive]), runfiles = ctx.runfiles([archive]))]

lode_package = rule(
    _lode_package_impl,
    attrs = {
        "binaries": attr.label_keyed_string_dict(doc = "Programs and shared libraries: their paths."),
        "library": attr.label(mandatory = True, providers = [CcInfo]),
        "parts": attr.label_keyed_string_dict(
            providers = [CcInfo],
            doc = "Libraries that stand on `library`: their names, as in liblode_NAME.a.",
        ),
        "public": attr.string_list(
            mandatory = True,
            doc = "How the paths of public headers start. They bring those that they include.",
        ),
        "_script": attr.label(default = "//packaging:make_archive.sh", allow_single_file = True),
        "_templates": attr.label(default = "//packaging:templates"),
    },
)
