import shutil
import zipfile

from tests.helpers import ROOT, python, succeed


def test_the_wheel_holds_all_that_the_command_needs(tmp_path):
    source = tmp_path / "source"
    for name in ("cgsa", "configs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    succeed(python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ".", cwd=source))
    (wheel,) = source.glob("cgsa-*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def files(folder):
        wanted = (".py", ".yaml", ".html")
        return {path.relative_to(folder) for path in folder.rglob("*") if path.suffix in wanted}

    shutil.move(source / "configs", source / "cgsa")
    assert files(tmp_path / "site/cgsa") == files(source / "cgsa")
    script = "from cgsa.settings import shipped_config; print(shipped_config('adapt_bdd.yaml'))"
    output = succeed(python("-c", script, cwd=tmp_path / "site"))
    assert output.strip() == str(tmp_path / "site/cgsa/configs/adapt_bdd.yaml")
