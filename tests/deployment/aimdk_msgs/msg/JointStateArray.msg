MessageHeader header
DomainErrorState state
JointState[] joints
