"""Plain pickles of generators name this module."""

from rushlight.engine.ops.random.generators import Generator as Generator
