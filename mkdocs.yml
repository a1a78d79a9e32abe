# Zensical builds the manual from this file. `make docs` fails on a broken link.
site_name: neural-harmonics
site_description: Image classifiers from a few labels, and encoders from none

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
  - From images to a classifier:
      - index.md
      - images.md
      - labels.md
      - classifier.md
      - decisions.md
      - inspection.md
      - encoders.md
      - speed.md
      - features.md
      - deploying.md
  - Training and research:
      - training.md
      - long-runs.md
      - paper.md
      - benchmarks.md
      - extending.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/files.md
      - reference/estimators.md
