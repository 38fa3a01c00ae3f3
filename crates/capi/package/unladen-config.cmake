# Defines unladen::static, and unladen::shared where there is such a library.
get_filename_component(_unladen "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET unladen::static)
  add_library(unladen::static STATIC IMPORTED)
  set_target_properties(unladen::static PROPERTIES
    IMPORTED_LOCATION "${_unladen}/lib/@STATIC@"
    INTERFACE_INCLUDE_DIRECTORIES "${_unladen}/include"
    INTERFACE_LINK_LIBRARIES "@NATIVE@")
endif()

if(NOT TARGET unladen::shared AND EXISTS "${_unladen}/lib/@SHARED@")
  add_library(unladen::shared SHARED IMPORTED)
  set_target_properties(unladen::shared PROPERTIES
    IMPORTED_LOCATION "${_unladen}/lib/@SHARED@"
    IMPORTED_IMPLIB "${_unladen}/lib/@SHARED@.lib"
    INTERFACE_INCLUDE_DIRECTORIES "${_unladen}/include")
endif()

unset(_unladen)
