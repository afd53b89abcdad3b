# scripts/build-docs gathers the pages in docs_dir, and then runs MkDocs.
site_name: tensorcask
docs_dir: target/site-pages
site_dir: target/site
# So the site also works from the disk, without a server.
use_directory_urls: false
exclude_docs: /docs/requirements.txt

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            extensions: [scripts/docstring_markdown.py]
            docstring_section_style: list
            docstring_options:
              # The options that a call takes by **options have no place in its signature.
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start: README.md
  - Guides:
      - docs/guides/convert.md
      - docs/guides/checkpoint.md
      - docs/guides/slice.md
      - docs/guides/dataset.md
      - docs/guides/simulation.md
      - docs/formats.md
  - Languages:
      - docs/command-line.md
      - docs/python.md
      - docs/api.md
      - docs/rust.md
      - Rust structs: docs/structs.md
      - docs/c.md
  - Reference:
      - Models:
          - docs/models.md
          - docs/casts.md
          - docs/editing.md
          - docs/inspecting.md
      - Training:
          - docs/training.md
          - docs/python-types.md
          - docs/datasets.md
      - Arrays:
          - docs/chunks.md
          - docs/time-series.md
          - docs/xarray.md
          - docs/dask.md
          - docs/sparse.md
          - docs/labelled.md
      - Storage:
          - docs/remote.md
          - docs/reliability.md
          - docs/limits.md
      - Formats:
          - docs/formats/cask.md
          - docs/formats/safetensors.md
          - docs/formats/pytorch.md
          - docs/formats/dcp.md
          - docs/formats/gguf.md
          - docs/formats/onnx.md
          - docs/formats/numpy.md
          - docs/formats/zarr.md
          - docs/formats/hdf5.md
          - docs/formats/netcdf.md
          - docs/formats/mat.md
          - docs/formats/parquet.md
          - docs/formats/arrow.md
          - docs/formats/webdataset.md
          - docs/formats/ten.md
          - docs/formats/metatensor.md
          - docs/formats/hpt.md
  - Project:
      - CHANGELOG.md
      - docs/compatibility.md
      - Speed:
          - docs/benchmarks.md
          - docs/measurements.md
          - Running the benchmark: benches/README.md
      - Internals:
          - docs/development.md
          - docs/architecture.md
          - docs/cask-format.md
          - docs/cask-codecs.md
