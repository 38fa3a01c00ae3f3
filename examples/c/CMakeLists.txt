cmake_minimum_required(VERSION 3.20)
project(unladen_examples C CXX)

find_package(unladen REQUIRED)

add_executable(digits digits.c)
target_link_libraries(digits PRIVATE unladen::static)

add_executable(chat chat.cpp)
target_compile_features(chat PRIVATE cxx_std_17)
target_link_libraries(chat PRIVATE unladen::shared)
