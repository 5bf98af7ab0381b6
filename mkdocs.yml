site_name: gpuodt
site_description: Provably optimal decision trees
theme: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - def_list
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
      - search.md
      - methods.md
      - moving.md
  - Use:
      - estimators.md
      - data.md
      - thresholds.md
      - trees.md
      - cli.md
  - Ask for more:
      - sparse.md
      - objectives.md
      - monotone.md
      - own-objective.md
      - constraints.md
      - queries.md
      - many.md
  - Search longer:
      - long-searches.md
      - gpu.md
      - cluster.md
  - Other methods:
      - top-down.md
      - forests.md
      - column-generation.md
      - constraint-programming.md
      - linked-clustering.md
  - Reference:
      - glossary.md
      - combinations.md
      - api.md
      - performance.md
      - papers.md
  - For maintainers:
      - architecture.md
      - bounds.md
      - kernels.md
      - candidates.md
      - precision.md
      - inside-methods.md
      - model-format.md
      - checkpoint-format.md
      - contributing.md
