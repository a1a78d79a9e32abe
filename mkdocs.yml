# Zensical builds the manual from this file. `make docs` fails on a broken link.
site_name: neural-harmonics
site_description: Self-supervised image encoders, by Laplacian spectral embedding

use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

plugins:
  - search
  - markdown-exec
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options: { ignore_init_summary: true }

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - published.md
      - adapting.md
      - classifying.md
      - labelling.md
      - auditing.md
  - Data:
      - images.md
      - layouts.md
      - scenes.md
      - labels.md
  - Training:
      - training.md
      - long-runs.md
      - weights.md
  - Results:
      - checking.md
      - ranking.md
      - using.md
      - runs.md
  - Going further:
      - paper.md
      - benchmarks.md
      - extending.md
      - architecture.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/estimators.md
