"""npm projects outside the checkout, with the packed package installed as a user's is."""

from tools import node, web

QUIET = ("--ignore-scripts", "--no-audit", "--no-fund")


def install_package(project, *others):
    node.npm(project, "install", *QUIET, web.pack(project), *others)


def vite(project, *words):
    return [node.program("node"), project / "node_modules/vite/bin/vite.js", *words]
