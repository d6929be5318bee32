"""Sphinx settings. Build with `python -m sphinx -W docs docs/_build`."""

import skmanifoldot

project = "skmanifoldot"
copyright = "2026, the skmanifoldot developers"
release = skmanifoldot.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "literal"
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_attributes_as_param_list = True

sphinx_gallery_conf = {
    "examples_dirs": ["../examples/motion", "../examples/real_data", "../examples/paper"],
    "gallery_dirs": ["gallery/motion", "gallery/real_data", "gallery/paper"],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 7}
