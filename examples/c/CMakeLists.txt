# cmake -S examples/c -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(tensorcask_examples C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(tensorcask 0.1 REQUIRED)
set(LIBRARY tensorcask::tensorcask CACHE STRING "The target to link: tensorcask::tensorcask or tensorcask::static")

foreach(source first_rows.c scale_map.cpp cnpy_log.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${LIBRARY})
endforeach()
