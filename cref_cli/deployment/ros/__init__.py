"""The ROS 2 interface of the real robot, through its rclpy and aimdk_msgs. It runs on Humble and later."""
