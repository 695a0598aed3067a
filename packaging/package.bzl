"""The archive that serves CMake and pkg-config."""

load("//bazel:deps.bzl", "pkg_config_modules")

def _lode_package_impl(ctx):
    info = ctx.attr.library[CcInfo]
    ours = ctx.label.workspace_name

    # Each folder's own archive holds only its own objects.
    objects = [
        file
        for linker_input in info.linking_context.linker_inputs.to_list()
        for library in linker_input.libraries
        for file in library.pic_objects or library.objects
    ]
    headers = [
        file
        for file in info.compilation_context.headers.to_list()
        if file.is_source and file.owner.workspace_name == ours and file.extension == "h"
    ]
    modules = pkg_config_modules([
        linker_input.owner.workspace_name
        for linker_input in info.linking_context.linker_inputs.to_list()
    ])

    # Only //train:program uses Abseil's flags, and they make pkg-config several times slower.
    modules = [module for module in modules if not module.startswith("absl_flags")]

    archive = ctx.actions.declare_file("lode.tar.gz")
    arguments = ctx.actions.args().add_all([archive, ctx.executable.tagger, " ".join(modules)])
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = [arguments.add_all(objects + headers + ctx.files._templates)],
        inputs = objects + headers + ctx.files._templates + [ctx.executable.tagger],
        outputs = [archive],
        mnemonic = "LodePackage",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([archive]), runfiles = ctx.runfiles([archive]))]

lode_package = rule(
    _lode_package_impl,
    attrs = {
        "library": attr.label(mandatory = True, providers = [CcInfo]),
        "tagger": attr.label(mandatory = True, executable = True, cfg = "target"),
        "_script": attr.label(default = "//packaging:make_archive.sh", allow_single_file = True),
        "_templates": attr.label_list(allow_files = True, default = [
            "//packaging:lode.pc.in",
            "//packaging:lodeConfig.cmake.in",
            "//packaging:lodeConfigVersion.cmake.in",
        ]),
    },
)
