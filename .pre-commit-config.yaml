# The pinned tools of `make install`, so that a commit and .ci/run cannot disagree.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(symshape/|pyproject\.toml$)
        pass_filenames: false
      - id: lint-imports
        name: import order
        entry: .venv/bin/lint-imports
        language: system
        files: ^(symshape/|pyproject\.toml$)
        pass_filenames: false
