site_name: symshape
site_description: Sound, fast reasoning about symbolic tensor shapes
hooks: [docs/site_hooks.py]
exclude_docs: "*.py"

theme: { name: readthedocs }
validation: { anchors: warn, omitted_files: warn }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]

nav:
  - index.md
  - concepts.md
  - The engine: [environment.md, prover.md, explaining.md, testing.md, writing-a-tracer.md, onnx.md]
  - With torch: [domain.md, tracing.md, merging.md, exporting.md, graph.md, jit.md, state.md, export-errors.md]
  - Jagged tensors: [jagged.md, unpadded.md, jagged-migration.md, jagged-operations.md, jagged-performance.md]
  - command-line.md
  - Reference: [api.md, limits.md, performance.md, architecture.md]
