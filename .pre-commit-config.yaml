# tox's own environments, so that there is one version of each tool.
repos:
  - repo: local
    hooks:
      - id: pep8
        name: ruff
        entry: tox -q -e pep8
        language: python
        additional_dependencies: [tox]
        types: [python]
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: tox -q -e mypy
        language: python
        additional_dependencies: [tox]
        files: ^os_vif_xenbridge/
        pass_filenames: false
