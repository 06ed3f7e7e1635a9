"""One thin module per subcommand: parse, call, print. Heavy imports stay inside the functions."""
