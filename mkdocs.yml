site_name: pyjaxckpt
site_description: Save any JAX pytree, and load it with no template and no pickle.
use_directory_urls: false # so that the pages also open from a folder, with no server
hooks: [docs/_site/hooks.py]
exclude_docs: /_site/*.py
watch: [README.md, SPEC.md, CHANGELOG.md, CONTRIBUTING.md, pyjaxckpt]
extra_css: [_site/style.css]

theme:
  name: material
  font: false # the default fonts come from another site
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation:
  links: { anchors: warn, unrecognized_links: warn }

# These are paths in the repository: see docs/_site/hooks.py.
nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/usage.md
      - docs/objects.md
      - docs/training.md
      - Fine-tuning: docs/weights.md
      - docs/changing-code.md
      - Sharing and publishing: docs/sharing.md
      - Programs: docs/programs.md
      - docs/distributed.md
      - Moving in: docs/migration.md
  - Reference:
      - docs/api.md
      - docs/command-line.md
      - docs/security.md
      - docs/reliability.md
      - docs/performance.md
  - The format:
      - Specification: SPEC.md
      - Writing a model from another language: docs/writing-models.md
      - Conformance suite: conformance/README.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
      - SECURITY.md
