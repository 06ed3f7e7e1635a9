"""The full robot in MuJoCo or PhysX, behind the interfaces of the real one. It needs no torch."""
