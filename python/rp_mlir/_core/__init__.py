"""The part of the package that knows no framework: options, arrays as bytes, and compiled programs."""
