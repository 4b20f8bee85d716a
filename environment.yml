# Everything that rp's build, linters and tests need, on any Linux. On Debian 12, the scripts use the system's packages.
name: rp-build
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22
  - cmake>=3.25
  - libzip
  - lld=22
  - llvmdev=22
  - mlir=22
  - ninja
  - pip
  - python=3.12
  # Debian 12 has this version, and another could give other bits.
  - sleef=3.5.1
  - sysroot_linux-64=2.28
  - zlib
  - zstd
  # For the linters and the tests.
  - clang-tools=22
  - git
  - graphviz
  - gtest
  - lit
  - llvm-openmp=22
  - openmpi
