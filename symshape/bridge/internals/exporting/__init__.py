"""The private torch names that building an `ExportedProgram` relies on."""
