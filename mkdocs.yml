site_name: headstart
site_description: Lifelong learning for prediction, forecasts and control
strict: true

theme:
  name: material
  font: false  # the site then loads nothing from other hosts
  palette:
    primary: blue grey
    accent: light blue
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorials:
      - tutorials/new-tasks.md
      - tutorials/order-list.md
      - tutorials/tuning-loops.md
  - Predict and forecast:
      - predicting.md
      - families-and-groups.md
      - forecasting.md
      - planning.md
      - coming-from-mixed-models.md
      - reports.md
      - explaining.md
      - maintaining.md
      - scaling.md
      - river.md
      - published-methods.md
  - Control:
      - tuning.md
      - controlling.md
      - fleets.md
  - Commands and files:
      - command-line.md
      - tables.md
      - model-format.md
  - How it works:
      - guarantees.md
      - methods-default.md
      - methods-forecast.md
      - methods-predict.md
      - methods-tuning.md
      - methods-control.md
  - benchmarks.md
  - Reference:
      - reference/estimators.md
      - reference/evaluation.md
      - reference/control.md
      - reference/published.md
      - glossary.md
