string name
float64 position
float64 velocity
float64 effort
uint16 error_code
