uint8 value
