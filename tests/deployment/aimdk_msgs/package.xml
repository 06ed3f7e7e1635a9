<?xml version="1.0"?>
<package format="3">
  <name>aimdk_msgs</name>
  <version>0.0.0</version>
  <description>Test stand-in for the X2's joint messages</description>
  <maintainer email="cref@example.invalid">cref</maintainer>
  <license>Same as cref</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>builtin_interfaces</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
