"""The `symshape` command. `program.main` is its entry point."""
