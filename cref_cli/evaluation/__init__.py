"""The evaluation protocol, its statistics and reports, and the closed-loop checks of an export."""
