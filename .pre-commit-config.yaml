repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: ./bootstrap ruff check --fix, language: system, types: [python] }
      - { id: ruff-format, name: ruff format, entry: ./bootstrap ruff format, language: system, types: [python] }
