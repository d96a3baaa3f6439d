# The dependencies, from conda-forge and PyPI. The workflow runs the checkout's own code in it.
name: ictaflow
channels:
  - conda-forge
dependencies:
  - python=3.14
  - flask>=3.1
  - jinja2>=3.1.2
  - lightgbm>=4.3
  - matplotlib-base>=3.10.5
  - mne-base>=1.14
  - numpy>=2.3.2
  - openpyxl>=3.1
  - pandas>=2.3.3
  - pip
  - pyarrow>=22
  - pydantic>=2.12
  - pyyaml>=6.0.3
  - requests>=2.31
  - rich>=13
  - scipy>=1.16.1
  - threadpoolctl>=3.5
  - typer>=0.16
  - python-tzdata>=2025.1
  - urllib3>=2.2
  - waitress>=3
  - pip:
      - catboost>=1.2.9
      - pyedflib>=0.1.42
      - pymatreader>=1
      - safetensors>=0.5
      - scikit-learn>=1.10
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-slurm>=2.8
      - timescoring>=0.0.7
      - torch>=2.11
      - xgboost-cpu>=3.1; sys_platform != 'darwin'
      - xgboost>=3.1; sys_platform == 'darwin'
      - zlib-ng>=1
