"""The command line. Commands parse arguments, call the API and print."""
