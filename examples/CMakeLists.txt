# Builds the C example against an installed Kernwright.
cmake_minimum_required(VERSION 3.16)
project(example C)

find_package(kernwright 0.1 REQUIRED)
add_executable(gemm gemm.c)
target_link_libraries(gemm PRIVATE kernwright::kernwright)
