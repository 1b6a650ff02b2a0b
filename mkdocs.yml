site_name: gtnly
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: "*.py"

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            extensions: [docs/hooks.py]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Jobs:
      - forecasting.md
      - models.md
      - training.md
      - hosts.md
      - compression.md
      - decompositions.md
      - analysis.md
      - higher-order.md
      - small-by-design.md
      - devices.md
      - tltorch.md
  - Reference:
      - operators.md
      - graphs.md
      - pictures.md
      - commands.md
      - saving.md
  - API:
      - api/core.md
      - api/operators.md
      - api/layers.md
      - api/functions.md
      - api/decompositions.md
      - api/compression.md
      - api/forecasting.md
  - Background:
      - equations.md
      - paper.md
      - benchmarks.md
      - architecture.md
      - contributing.md
