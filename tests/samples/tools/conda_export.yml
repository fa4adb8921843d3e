name: gate
channels:
  - conda-forge
dependencies:
  - _openmp_mutex=4.5=2_gnu
  - libblas=3.9.0=20_linux64_openblas
  - python=3.11.9=h955ad1f_0
  - pip:
      - typing_extensions==4.12.2
prefix: /opt/envs/gate
