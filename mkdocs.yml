site_name: gpuodt
site_description: Provably optimal decision trees
theme: readthedocs
exclude_docs: signatures.py
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            extensions: [docs/signatures.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Start:
      - tutorial.md
      - methods.md
      - moving.md
  - Use:
      - estimators.md
      - data.md
      - trees.md
      - cli.md
      - thresholds.md
      - gpu.md
      - cluster.md
  - What to optimise:
      - objectives.md
      - metrics.md
      - own-objective.md
      - constraints.md
      - queries.md
  - Other methods:
      - forests.md
      - top-down.md
      - column-generation.md
      - constraint-programming.md
      - linked-clustering.md
  - Reference:
      - search.md
      - performance.md
      - api.md
      - model-format.md
      - checkpoint-format.md
      - architecture.md
      - contributing.md
      - papers.md
