"""The command: arguments, printing, exit codes and process-wide settings."""
