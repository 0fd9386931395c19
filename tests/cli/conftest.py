import pytest

from headstart.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder; check its exit code, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        returned = main(line.split())
        printed = capsys.readouterr()
        assert returned == code, printed.err
        return printed

    return run
