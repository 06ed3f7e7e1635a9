string name
float64 position
float64 velocity
float64 effort
uint8 coil_temp
uint8 motor_temp
uint8 motor_vol
