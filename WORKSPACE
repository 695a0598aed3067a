workspace(name = "lode")

load("//bazel:offline.bzl", "offline_stand_ins")

offline_stand_ins()

load("//bazel:deps.bzl", "lode_dependencies")

lode_dependencies()
