builtin_interfaces/Time stamp
string frame_id
uint32 sequence
builtin_interfaces/Time meas_stamp
