"""Sphinx's settings for the site that `make docs` builds from the manual and the docstrings."""

from heattheory._version import VERSION

project, release = "heattheory", VERSION
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# Links to headings are written as a Git host expects them, and are checked.
myst_heading_anchors = 3

# In a docstring, `name` links to a public name.
default_role = "py:obj"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"

# Typographic dashes would spoil the flags of commands.
smartquotes = False

html_theme = "furo"
html_title = project
html_copy_source = html_show_copyright = False
# A browser cannot fetch the excerpts when the site is opened as local files.
html_show_search_summary = False
