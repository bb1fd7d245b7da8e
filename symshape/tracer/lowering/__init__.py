"""Builds an `ExportedProgram` from a traced graph, and runs no shape rule again.

`program` puts it together. `convention` and `weights` give its inputs and results, `checks` its
guards, `operators` and `branches` its body. They write into a `scope`, in which `numbers` spells
out each formula and `symbols` has torch's symbolic values.
"""
