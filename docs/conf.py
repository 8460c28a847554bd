import skmeasure

release = skmeasure.__version__
project = "skmeasure"
author = "The skmeasure developers"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
exclude_patterns = ["_build"]
autodoc_typehints = "none"
autodoc_member_order = "bysource"
# Every check but those that ask for sections of prose, and for an opening line of its own.
numpydoc_validation_checks = {"all", "ES01", "SA01", "GL01", "EX01"}
numpydoc_show_class_members = False
html_theme = "furo"
html_title = f"skmeasure {release}"
toc_object_entries_show_parents = "hide"
