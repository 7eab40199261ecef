"""Sphinx's configuration for `make docs`."""

from __future__ import annotations

from docutils import nodes

project = "evenkeel.kube"
extensions = ["myst_parser", "sphinx_antsibull_ext"]
# Every reference that leads nowhere is a warning.
nitpicky = True
myst_heading_anchors = 6

pygments_style = "ansible"
highlight_language = "YAML+Jinja"
html_theme = "sphinx_rtd_theme"
# The titles of reference pages are whole sentences, which would fill the menu.
html_theme_options = {"navigation_depth": 2}
html_static_path = ["static"]
html_css_files = ["site.css"]
html_title = html_short_title = project
html_copy_source = html_show_copyright = html_show_sphinx = html_use_index = False

ANSIBLE_DOCS = "https://docs.ansible.com/projects/ansible/latest/"
# The labels in Ansible's own documentation that the reference uses. Intersphinx would download them on every build.
ANSIBLE_PAGES = {
    "action_plugins": "plugins/action.html",
    "ansible_collections.ansible.builtin.raw_module": "collections/ansible/builtin/raw_module.html",
    "ansible_collections.ansible.builtin.script_module": "collections/ansible/builtin/script_module.html",
    "ansible_configuration_settings": "reference_appendices/config.html",
    "ANSIBLE_PIPELINING": "reference_appendices/config.html#envvar-ANSIBLE_PIPELINING",
    "common_return_values": "reference_appendices/common_return_values.html",
}


def link_to_ansible(_app, _environment, reference, text):
    """Resolve a reference to one of ANSIBLE_PAGES. Any other unknown reference stays a warning."""
    page = ANSIBLE_PAGES.get(reference["reftarget"])
    return nodes.reference("", "", text, internal=False, refuri=ANSIBLE_DOCS + page) if page else None


def setup(app):
    app.connect("missing-reference", link_to_ansible)
