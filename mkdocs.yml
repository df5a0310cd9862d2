site_name: imagenorm
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options: {warn_missing_types: false, warn_unknown_params: false, returns_multiple_items: false}
nav:
  - index.md
  - install.md
  - tutorial.md
  - Measure: [measure.md, sources.md, scans.md]
  - feeding.md
  - Normalize for your field: [fields.md, pretrained.md]
  - Use in TFX: [training.md, components.md]
  - Deploy: [serving.md, deployment.md]
  - anywhere.md
  - Reference: [config.md, inputs.md, normalize.md, api.md, performance.md, architecture.md]
