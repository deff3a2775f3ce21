import pytest
from support.cli import Project

from knobsweep.launcher.cli import main


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my prøject"
    folder.mkdir()
    project = Project(folder)
    yield project
    project.close()


@pytest.fixture
def in_process(project, monkeypatch, capsys):
    """The command without a process of its own, for what ends before a trial starts."""
    monkeypatch.chdir(project.folder)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)

    def run(*arguments, expect=0):
        exit_code = main(list(arguments))
        captured = capsys.readouterr()
        assert exit_code == expect, captured
        return captured

    return run
