# A stand-in for the vendor's message package, with the same fields in the same order. -DSDK picks the JointState.
# The 1.0 layout also gets the system state, which SDK 1.1 added.
cmake_minimum_required(VERSION 3.20)
project(aimdk_msgs)
find_package(ament_cmake REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(rosidl_default_generators REQUIRED)
file(GLOB common RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} msg/*.msg)
set(sdk_directory ${CMAKE_CURRENT_SOURCE_DIR}/sdk-${SDK})
file(GLOB versioned RELATIVE ${sdk_directory} ${sdk_directory}/msg/*.msg)
list(TRANSFORM versioned PREPEND ${sdk_directory}:)
rosidl_generate_interfaces(aimdk_msgs ${common} ${versioned} DEPENDENCIES builtin_interfaces)
ament_package()
