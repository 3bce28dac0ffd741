"""The manual's examples run, and its links and names exist."""

import re
import shlex

import pytest

import rekwire as rk
from support import ROOT, python

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *(ROOT / name / "README.md" for name in ("envs", "regressors")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("envs", "regressors"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            exec(code, namespace)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("rekwire "):
                python("-m", *shlex.split(line, comments=True))


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_interface_page_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "interface.md").read_text(encoding="utf-8")))
    for module in (rk, rk.regressors, rk.features, rk.envs):
        assert set(module.__all__) <= words
