"""Sphinx settings. Build with `python -m sphinx -W docs docs/_build`.

The pages are plain Markdown, so that they read well in the repository too. Their tables of contents, the
front page's copy of the README, and the page of each public name are made here.
"""

import inspect
import re
from pathlib import Path

import skmanifoldot
from skmanifoldot import datasets, metrics, plotting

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
default_role = "literal"
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_attributes_as_param_list = True

GALLERIES = ["motion", "groups", "real_data", "paper"]
sphinx_gallery_conf = {
    "examples_dirs": [f"../examples/{name}" for name in GALLERIES],
    "gallery_dirs": [f"gallery/{name}" for name in GALLERIES],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 7}

MODULES = {name: module for module in (skmanifoldot, metrics, plotting, datasets) for name in module.__all__}
CLASS_OPTIONS = """
   :members:
   :inherited-members: BaseEstimator, TransformerMixin
   :exclude-members: get_metadata_routing, set_fit_request, set_output, set_predict_request, set_score_request
"""


def write_reference(app):
    """Write a page for each public name, from its docstring."""
    folder = Path(app.srcdir, "generated")
    folder.mkdir(exist_ok=True)
    for name, module in MODULES.items():
        kind, options = (
            ("class", CLASS_OPTIONS) if inspect.isclass(getattr(module, name)) else ("function", "\n")
        )
        page = f"{name}\n{'=' * len(name)}\n\n.. auto{kind}:: {module.__name__}.{name}{options}"
        (folder / f"{module.__name__}.{name}.rst").write_text(page)


def add_contents(app, page, source):
    """Give each index page the pages that it links to as its children."""
    if page == "api":
        source[0] = re.sub(
            rf"`({'|'.join(MODULES)})`",
            lambda m: f"[{m[0]}](generated/{MODULES[m[1]].__name__}.{m[1]}.rst)",
            source[0],
        )
    if page == "index":
        readme = Path(app.srcdir, "../README.md").read_text("utf-8")
        front = readme[readme.index("| Estimator |") : readme.index("## Built on them")].replace(
            "(docs/", "("
        )
        source[0] = re.sub(r".*\[README\].*", lambda _: front, source[0])
    patterns = {
        "index": r"\]\((guide/index|\w+)\.md\)",
        "guide/index": r"\]\((\w+)\.md",
        "method": r"\]\((algorithms/\w+)\.md\)",
        "api": r"\]\((generated/[\w.]+)\.rst\)",
    }
    children = list(dict.fromkeys(re.findall(patterns[page], source[0]))) if page in patterns else []
    if page == "examples":
        children = [f"gallery/{name}/index" for name in GALLERIES]
    if children:
        source[0] += "\n```{toctree}\n:hidden:\n\n" + "\n".join(children) + "\n```\n"


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_contents)
