MessageHeader header
JointCommand[] joints
