site_name: alphamp
site_description: "Differentiable approximate inference on JAX, with one dial: alpha."
use_directory_urls: false # so that the built site opens from disk
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [alphamp]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

# Under --strict each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_symbol_type_heading: true
            show_if_no_docstring: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            merge_init_into_class: true
            show_attribute_values: false
            show_labels: false
            members_order: source
            docstring_section_style: list
            # One entry may describe several arguments, as in "p, q: two distributions".
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_", "^__(call|getitem)__$"]

nav:
  - Home: index.md
  - Start:
      - concepts.md
      - choosing.md
      - pgmax.md
  - Discrete models:
      - models.md
      - factors.md
      - inference.md
      - exact.md
      - bounds.md
      - families.md
  - Training and speed:
      - learning.md
      - batches.md
      - devices.md
  - Continuous models:
      - divergences.md
      - fits.md
      - gaussian.md
      - ratings.md
  - Information:
      - information.md
      - annealing.md
  - Tools:
      - files.md
      - command-line.md
      - pictures.md
      - interop.md
  - API reference:
      - api/index.md
      - api/models.md
      - api/factors.md
      - api/inference.md
      - api/learn.md
      - api/gaussian.md
      - api/divergences.md
      - api/info.md
      - api/io.md
      - api/plot.md
      - api/interop.md
  - The project:
      - speed.md
      - benchmarks.md
      - architecture.md
