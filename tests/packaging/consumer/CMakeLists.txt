cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(lode 0.1 REQUIRED)

add_library(model SHARED model.cc)
target_link_libraries(model PRIVATE lode::lode)
target_link_options(model PRIVATE -Wl,--no-undefined)

add_executable(train main.cc)
target_link_libraries(train PRIVATE model)

add_executable(host c_host.c)
target_link_libraries(host PRIVATE lode::c)

add_executable(parts parts.cc)
target_link_libraries(parts PRIVATE lode::audio lode::onnx)
