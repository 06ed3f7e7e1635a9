"""The checks of `cref doctor`. None opens a network connection or starts a ROS node."""
