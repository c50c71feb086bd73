site_name: blindsum
site_dir: build/site
use_directory_urls: false # So that the site also opens from disk.
theme:
  name: readthedocs
  highlightjs: false # It would load from another host.
hooks: [scripts/mkdocs_hooks.py]
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Researchers: [researcher.md, running.md, tasks.md, own-data.md, costs.md, sparsity.md, own-scheme.md, reproduce.md]
  - Flower engineers: [engineer.md, flower.md, deployment.md]
  - Study leads: [study.md, flash.md]
  - What is hidden: [security.md, privacy.md, audit.md]
  - Schemes:
      - schemes/flashe.md
      - schemes/committee.md
      - schemes/falkor.md
      - schemes/ckks.md
      - schemes/bfv.md
      - schemes/paillier.md
      - schemes/batchcrypt.md
      - schemes/flhhe.md
      - schemes/secaggplus.md
      - schemes/quantized.md
      - schemes/plain.md
  - Results:
      - results.md
      - results/benchmarks.md
      - results/flashe.md
      - results/batchcrypt.md
      - results/flhhe.md
      - results/falkor.md
      - results/flash.md
  - Reference: [api.md, paillier.md, limits.md, architecture.md]
