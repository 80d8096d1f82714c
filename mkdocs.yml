site_name: bayessem
site_description: Bayesian structural equation models that show what the data determine
use_directory_urls: false  # so that the pages open from a folder

theme:
  font: false  # no fonts from the network
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - tables
  - l2m4m:LaTeX2MathMLExtension  # mathematics as MathML, which needs no script
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Start:
      - first-steps.md
      - notebooks.md
      - from-lavaan.md
      - from-blavaan.md
      - from-lava.md
      - from-mplus.md
  - Build a model:
      - notation.md
      - data.md
      - priors.md
      - designs.md
      - multilevel.md
      - interaction.md
      - exploratory.md
      - classes.md
      - surveys.md
      - identification.md
      - teaching.md
  - Fit and report:
      - fitting.md
      - conditional-effects.md
      - checking.md
      - assumptions.md
      - scores.md
      - irt.md
      - report.md
      - saving.md
      - studies.md
  - Extend:
      - pymc.md
      - recipe.md
  - Reference:
      - api.md
      - mathematics.md
      - limits.md
      - speed.md
      - calibration.md
      - changelog.md
      - contributing.md
      - internals.md
